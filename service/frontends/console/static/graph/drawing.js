// Turns a layout into SVG.
import { svg } from "../dom.js";
import { tensorType } from "../format.js";
import { boxLabel, tally } from "./labels.js";
import { HEADER } from "./layout.js";

let lastId = 0;

/** Return the drawing, and for each item on show its element and its rectangle. */
export function draw(layout, tensors, onPick) {
  const shown = new Map();

  function level({ boxes, edges }, origin, depth) {
    const items = boxes.map((box) => item(box, origin, depth));
    return [edges.map((edge) => line(edge, tensors)), items, edges.map(caption)];
  }

  function item(box, origin, depth) {
    const { item, width, height, inner } = box;
    const [x, y] = [box.x - width / 2, box.y - height / 2];
    const place = { x: origin.x + x, y: origin.y + y, width, height };
    const { title, detail, tag } = boxLabel(item);
    const attributes = {
      id: `box-${++lastId}`,
      class: classesOf(item),
      role: "treeitem",
      "aria-level": depth,
      "aria-label": `${item.children ? item.name : title}, ${detail}, ${tag}`,
      "aria-expanded": item.children && String(item.open),
      onclick: () => onPick(item),
    };
    const element = svg(
      "g.box",
      attributes,
      svg("title", item.name),
      inner ? header(width) : face(box),
    );
    shown.set(item, { element, ...place });
    const transform = `translate(${x} ${y})`;
    if (!inner) return svg("g", { transform }, element);
    return svg(
      "g",
      { class: depth % 2 ? "odd" : "even", transform },
      svg("rect.frame", { width, height, rx: 10 }),
      element,
      level(inner, place, depth + 1),
      svg("text.title.heading", { x: 10, y: 16, "aria-hidden": "true" }, title), // Over the edges.
    );
  }

  return { drawing: level(layout, { x: 0, y: 0 }, 1), shown };
}

function classesOf(item) {
  if (item.open) return "open";
  const int8 = (item.nodes ?? [item]).some((node) => node.inInt8) ? "int8" : "";
  if (!item.children) return `${item.kind} ${item.standing ?? ""} ${int8}`;
  const standings = tally(item.nodes)
    .map(([standing]) => standing)
    .filter((standing) => standing !== "none");
  const isPlain = standings.length === 1 || standings[0] === "blocked";
  return `group ${isPlain ? standings[0] : "mixed"} ${int8}`;
}

function header(width) {
  return svg("rect.body", { width, height: HEADER - 4, rx: 10 });
}

function face({ item, text, width, height, spare }) {
  return [
    item.children && svg("rect.behind", { x: 4, y: 4, width, height, rx: 7 }),
    svg("rect.body", { width, height, rx: item.port ? 16 : 7 }),
    svg("text.title", { x: 12, y: 18 }, text.title),
    svg("text.tag", { x: width - 12, y: 18 }, text.tag),
    svg("text.detail", { x: 12, y: 33 }, text.detail),
    item.children && shares(item.nodes, width, spare),
  ];
}

/** A bar of how a group's nodes divide among the standings. */
function shares(nodes, boxWidth, room) {
  const counts = tally(nodes);
  const length = Math.min(room, 70);
  let x = boxWidth - 12 - length;
  return (
    counts.length > 1 &&
    counts.map(([standing, number]) => {
      const width = (length * number) / nodes.length;
      x += width;
      return svg("rect.share", { class: standing, x: x - width, y: 27, width, height: 5 });
    })
  );
}

function line({ points, names, arrives }, tensors) {
  const [start, end] = [points[0], points.at(-1)];
  const curves = points.slice(1).map(({ x, y }, index) => {
    const middle = (points[index].y + y) / 2;
    return `C${points[index].x} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  const described = names
    .slice(0, 12)
    .map((name) => `${name}: ${tensorType(tensors.get(name) ?? {})}`);
  return svg(
    "g.edge",
    svg("title", described.join("\n")),
    svg("path.line", { d: `M${start.x} ${start.y}${curves.join("")}` }),
    arrives && svg("path.arrow", { d: `M${end.x} ${end.y}l-3.5 -6h7z` }),
  );
}

function caption({ caption }) {
  return caption && svg("text.shape", { x: caption.x, y: caption.y + 4 }, caption.text);
}
