// The picture of a graph, with its search, legend and keys.
import { badge, button, fill, h, svg } from "../dom.js";
import { count } from "../format.js";
import { details } from "./details.js";
import { draw } from "./drawing.js";
import { ancestors, fold, overview, visible } from "./folding.js";
import { stageTitle, tally } from "./labels.js";
import { layOut } from "./layout.js";
import { STANDINGS } from "./nodes.js";
import { search } from "./search.js";
import { Viewport } from "./viewport.js";

const ZOOM_STEP = 1.3;
const PAN_STEP = 80;
const MOST_STAGES = 4;
const HELP = "Arrows move and fold, Shift+arrows pan, + and − zoom, 0 fits. Ctrl+wheel zooms too.";

export class Picture {
  #shown = new Map();
  #selected = null;
  #revealed = [];

  constructor(graph) {
    this.graph = graph;
    this.root = fold(graph);
    this.scene = svg("g");
    const attributes = {
      role: "tree",
      "aria-label": "Graph",
      "aria-description": HELP,
      tabindex: 0,
    };
    this.canvas = svg(
      "svg.canvas",
      { ...attributes, onkeydown: (event) => this.#key(event) },
      this.scene,
    );
    this.viewport = new Viewport(this.canvas, this.scene);
    this.details = h("aside.details", { hidden: true, "aria-label": "Selection" });
    const stage = h("div.stage", this.canvas, h("p.help", HELP), this.details);
    this.element = h("section.picture.card", this.#toolbar(), stage, legend(graph));

    // It has no size to fit to until it is on the page.
    const sized = new ResizeObserver(() => {
      if (!this.canvas.clientWidth) return;
      sized.disconnect();
      this.#overview();
      const blocked = graph.drawn.find((node) => node.standing === "blocked");
      if (blocked) this.reveal(blocked);
    });
    sized.observe(stage);
  }

  /** Open the groups around a node, go to it and select it. Those opened for the last one close. */
  reveal(node) {
    for (const group of this.#revealed) group.open = false;
    this.#revealed = ancestors(node).filter((group) => !group.open);
    for (const group of this.#revealed) group.open = true;
    this.#redraw();
    this.#select(node);
    this.viewport.centre(this.#shown.get(node), this.layout, this.details.offsetHeight);
  }

  #toolbar() {
    const zoom = (label, name, factor) =>
      h(
        "button",
        { type: "button", "aria-label": name, onclick: () => this.viewport.zoom(factor) },
        label,
      );
    return h(
      "div.toolbar",
      search([...this.graph.inputs, ...this.graph.drawn, ...this.graph.outputs], (node) =>
        this.reveal(node),
      ),
      zoom("−", "Zoom out", 1 / ZOOM_STEP),
      zoom("+", "Zoom in", ZOOM_STEP),
      button("Fit", () => this.viewport.fit(this.layout)),
      button("Overview", () => this.#overview()),
    );
  }

  #overview() {
    overview(this.root);
    this.#revealed = [];
    this.#redraw();
    this.#select(null);
    this.viewport.fit(this.layout, { legible: true });
  }

  #redraw() {
    this.layout = layOut(this.root, this.graph.tensors);
    const { drawing, shown } = draw(this.layout, this.graph.tensors, (item) => this.#pick(item));
    this.#shown = shown;
    fill(this.scene, drawing);
  }

  /** Select a node, or fold or unfold a group, whose top then stays where it was. */
  #pick(item) {
    if (item.children) {
      const before = this.#shown.get(item);
      item.open = !item.open;
      this.#revealed = [];
      this.#redraw();
      const [after, { scale }] = [this.#shown.get(item), this.viewport];
      const dx = before.x + before.width / 2 - after.x - after.width / 2;
      this.viewport.pan(dx * scale, (before.y - after.y) * scale);
    }
    this.#go(item);
  }

  #go(item) {
    this.#select(item);
    this.viewport.include(this.#shown.get(item), this.details.offsetHeight);
  }

  #select(item) {
    this.#shown.get(this.#selected)?.element.removeAttribute("aria-selected");
    this.#selected = item;
    const element = this.#shown.get(item)?.element;
    element?.setAttribute("aria-selected", "true");
    this.canvas.setAttribute("aria-activedescendant", element?.id ?? "");
    this.details.hidden = !item;
    const close = h(
      "button.quiet.close",
      { "aria-label": "Close", onclick: () => this.#select(null) },
      "✕",
    );
    fill(this.details, item && [close, details(item, this.graph)]);
  }

  #key(event) {
    const [item, { viewport }] = [this.#selected, this];
    const step = (by) => {
      const items = visible(this.root);
      this.#go(items[items.indexOf(item) + by] ?? item ?? items[0]);
    };
    const toggle = () => item && this.#pick(item);
    const pans = { ArrowUp: [0, 1], ArrowDown: [0, -1], ArrowLeft: [1, 0], ArrowRight: [-1, 0] };
    const actions = {
      ArrowUp: () => step(-1),
      ArrowDown: () => step(1),
      ArrowLeft: () => (item?.open ? toggle() : item?.parent.parent && this.#go(item.parent)),
      ArrowRight: () => (item?.children && !item.open ? toggle() : step(1)),
      Enter: toggle,
      " ": toggle,
      Escape: () => this.#select(null),
      "+": () => viewport.zoom(ZOOM_STEP),
      "=": () => viewport.zoom(ZOOM_STEP),
      "-": () => viewport.zoom(1 / ZOOM_STEP),
      0: () => viewport.fit(this.layout),
    };
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    if (event.shiftKey && pans[event.key])
      viewport.pan(...pans[event.key].map((sign) => sign * PAN_STEP));
    else actions[event.key]();
  }
}

function legend({ nodes, drawn, stages, basis }) {
  const entry = ([standing, number]) =>
    h("li", badge(STANDINGS.get(standing), standing), ` ${count(number, "node")}`);
  const inInt8 = drawn.filter((node) => node.inInt8).length;
  const stage = ({ backend }, index) => h("li", stageTitle(index, backend));
  const hidden = nodes.length - drawn.length;
  const constants = hidden > 0 && h("li.muted", `${count(hidden, "constant node")} not drawn`);
  return h(
    "ul.legend",
    { "aria-label": "Legend" },
    basis && h("li.muted", basis),
    tally(drawn).map(entry),
    inInt8 > 0 && h("li", badge("INT8", "int8"), ` ${count(inInt8, "node")}`),
    stages.length > MOST_STAGES ? h("li", count(stages.length, "stage")) : stages.map(stage),
    constants,
  );
}
