// The cells that the list of models and the list of a model's versions share.
import { badge, h, table } from "../../dom.js";
import { bytes, figure, printable } from "../../format.js";

export const STEPS = ["queued", "checking", "building", "verifying"];
export const USAGE = ["Memory", "Requests", "Failed", "Mean time"];

/** Each row is `{key, cells, isCurrent}`. On a narrow screen, a cell shows its own heading. */
export function listing(headings, rows) {
  const cell = (content, index) =>
    h("td", { "data-heading": USAGE.includes(headings[index]) && headings[index] }, content);
  const row = ({ key, cells, isCurrent }) =>
    h("tr", { "data-key": key, "aria-current": isCurrent && "true" }, cells.map(cell));
  return h("div.card.listing", table(headings, rows.map(row)));
}

export function nothing() {
  return h("span.muted.nothing", "–");
}

export function stateBadge({ state, held }) {
  return [
    badge(state, STEPS.includes(state) ? "busy" : state),
    held && [" ", badge("held", "warning")],
  ];
}

/** The start of a long reason. The whole is its tooltip. */
export function reason(text) {
  return text && h("p.reason.muted", { title: printable(text) }, text);
}

export function backendOf(record) {
  if (!record?.backend) return nothing();
  return [record.backend, record.adapter && h("span.muted", `, ${record.adapter} input`)];
}

/** The cells under USAGE, for some versions' records and their entries in the server's usage. */
export function usageCells(records, entries) {
  const sum = (key) => entries.reduce((total, each) => total + each[key], 0);
  const [answered, failed] = [sum("answered"), sum("failed")];
  const isResident = entries.some(({ memory_bytes }) => memory_bytes !== null);
  const isEnsemble = records.every(({ steps }) => steps); // Its memory is that of its steps' models.
  const mayLoad = records.some(({ state, steps }) => state === "ready" && !steps);
  return [
    isResident && !isEnsemble
      ? bytes(sum("memory_bytes"))
      : mayLoad
        ? h("span.muted", "on demand")
        : nothing(),
    (answered + failed).toLocaleString("en"),
    h("span", { class: failed > 0 && "bad" }, failed.toLocaleString("en")),
    answered ? `${figure((sum("seconds") / answered) * 1000)} ms` : nothing(),
  ];
}
