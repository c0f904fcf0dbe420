// A report: the verdict, what the report says on the left, and the picture on the right.
import { badge, button, h } from "../dom.js";
import { count, percent, shorten } from "../format.js";
import { readGraph } from "../graph/nodes.js";
import { Picture } from "../graph/picture.js";
import { findingSections } from "./findings.js";
import { hasStages, interfaceSection, placementSection, stagesSection } from "./sections.js";

/** `more(link)` may add sections. `link(name)` makes a link to a node in the picture. */
export function reportView(report, title, more = () => []) {
  const graph = readGraph(report);
  const picture = graph.nodes.length ? new Picture(graph) : null;

  function link(name) {
    const node = graph.byName.get(name);
    if (!node?.parent) return h("code", shorten(name, 120));
    const go = () => {
      picture.reveal(node);
      picture.element.scrollIntoView({ block: "nearest" });
    };
    return Object.assign(button(h("code", shorten(name, 120)), go, "link"), {
      title: "Show in the graph",
    });
  }

  function drawnFirst(stage) {
    const isHidden = (name) => !graph.byName.get(name)?.parent;
    return { ...stage, nodes: stage.nodes.toSorted((a, b) => isHidden(a) - isHidden(b)) };
  }

  const [blockers, ...others] = findingSections(report, link);
  const sections = [
    blockers,
    more(link),
    hasStages(report) && stagesSection("Stages", report.stages.map(drawnFirst), link),
    placementSection(report, graph, link),
    others,
    interfaceSection(report),
  ];
  const right = picture?.element ?? h("p.card.muted", "This report has no graph to draw.");
  return h(
    "article.report",
    headline(report, title),
    h("div.columns", h("div.sections", sections), right),
  );
}

/** A quantized file may still compute in floats, which is worth saying. */
function isRounding({ op }) {
  return op === "QuantizeLinear";
}

function headline({ verdict, target, findings, rewrites, placement, stages, graph }, title) {
  const number = (severity) => findings.filter((finding) => finding.severity === severity).length;
  const amounts = [
    [graph?.length, "node"],
    [number("error"), "blocker"],
    [number("warning"), "warning"],
    [rewrites.length, "rewrite"],
  ];
  const facts = amounts.filter(([amount]) => amount).map(([amount, noun]) => count(amount, noun));
  if (placement.dla_subgraphs)
    facts.push(`${percent(placement.dla_work_share)} of the work on the DLA`);
  if (placement.int8_work_share || (stages.length && graph?.some(isRounding)))
    facts.push(`${percent(placement.int8_work_share)} of the work in INT8`);
  if (stages.length > 1) facts.push(count(stages.length, "stage"));
  const outcome = verdict === "invalid" ? "It contradicts itself, on any target" : `For ${target}`;
  return h(
    "header.headline",
    h("h2", title),
    badge(verdict),
    h("span.muted", [outcome, ...facts].join(" · ")),
  );
}
