// Findings and rewrites, with those that say the same thing as one entry.
import { h, someOf } from "../dom.js";
import { firstOf, gist, groupBy } from "../format.js";
import { section } from "./sections.js";

/** The sections of blockers, warnings, rewrites and notes, in that order. */
export function findingSections({ findings, rewrites }, link) {
  const of = (severity) => findings.filter((finding) => finding.severity === severity);
  const list = (title, remarks, open) => {
    const groups = [...groupBy(remarks, kindOf).values()];
    const entries = someOf(groups, 12, (group) => entry(group, link));
    return remarks.length > 0 && section(title, { amount: remarks.length, open }, entries);
  };
  return [
    list("Blockers", of("error"), true),
    list("Warnings", of("warning"), true),
    list("Rewrites", rewrites, true),
    list("Notes", of("note"), findings[0]?.severity === "note"),
  ];
}

function kindOf({ code, op, node, message }) {
  return JSON.stringify([code, op, node ? gist(message) : message]);
}

function entry(group, link) {
  const [{ severity, code, op, fix }] = group;
  const nodes = [...new Set(group.map((remark) => remark.node).filter(Boolean))];
  return h(
    "div.remark",
    { class: severity },
    h("p.about", op && h("strong", op), h("code.muted", code)),
    h("p.message", firstOf(group.map(({ message }) => message))),
    fix && h("p", h("strong", "Fix: "), fix),
    nodes.length > 0 && h("div.nodes", someOf(nodes, 3, link)),
  );
}
