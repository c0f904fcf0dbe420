// Findings and rewrites, with those that say the same thing as one entry.
import { h, someOf } from "../dom.js";
import { groupBy } from "../format.js";
import { section } from "./sections.js";

// Messages that differ only in their names and numbers say the same thing.
const PARTICULARS = /"(?:[^"\\]|\\.)*"|\b\d[\d.,]*(?:e[-+]?\d+)?/g;

/** The sections of blockers, warnings, rewrites and notes, in that order. */
export function findingSections({ findings, rewrites }, link) {
  const of = (severity) => findings.filter((finding) => finding.severity === severity);
  const list = (title, remarks, open) => {
    const groups = [...groupBy(remarks, gist).values()];
    const entries = someOf(groups, 12, (group) => entry(group, link));
    return remarks.length > 0 && section(title, { amount: remarks.length, open }, entries);
  };
  return [
    list("Blockers", of("error"), true),
    list("Warnings", of("warning"), true),
    list("Rewrites", rewrites, true),
    list("Notes", of("note"), false),
  ];
}

function gist({ code, op, node, message }) {
  return JSON.stringify([code, op, node ? message.replace(PARTICULARS, "") : message]);
}

function entry(group, link) {
  const [{ severity, code, op, message, fix }] = group;
  const nodes = [...new Set(group.map((remark) => remark.node).filter(Boolean))];
  const allAlike = group.every((remark) => remark.message === message);
  return h(
    "div.remark",
    { class: severity },
    h("p.about", op && h("strong", op), h("code.muted", code)),
    h("p.message", allAlike ? message : `The first: ${message}`),
    fix && h("p", h("strong", "Fix: "), fix),
    nodes.length > 0 && h("div.nodes", someOf(nodes, 3, link)),
  );
}
