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

  const [blockers, ...others] = findingSections(report, link);
  const sections = [
    blockers,
    more(link),
    hasStages(report) && stagesSection("Stages", report.stages, link),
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

function headline({ verdict, target, findings, rewrites, placement, graph }, title) {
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
  const outcome = verdict === "invalid" ? "It contradicts itself, on any target" : `For ${target}`;
  return h(
    "header.headline",
    h("h2", title),
    badge(verdict),
    h("span.muted", [outcome, ...facts].join(" · ")),
  );
}
