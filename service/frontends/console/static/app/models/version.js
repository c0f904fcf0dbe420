// One version: its progress while it is built, then its report.
import { fill, h } from "../../dom.js";
import { hasStages, section, stagesSection } from "../../report/sections.js";
import { reportView } from "../../report/view.js";
import { events, modelPath, read } from "../api.js";
import { STEPS } from "./listing.js";
import { recordSections } from "./verification.js";
import { attempt, problem, working } from "../widgets.js";

/** It calls `onChange` when the state moves on, and `shows(record)` says if it is still current. */
export function versionView(record, onChange) {
  const [element, problems, viewing] = [h("div"), h("div"), new AbortController()];
  const path = modelPath(record.name, record.version);
  let isCurrent = true; // If not, the next refresh starts a new view.

  async function follow() {
    let last = record;
    fill(element, progress(record));
    try {
      for await (const next of events(`${path}/events`, { signal: viewing.signal })) {
        if (isBusy(next)) fill(element, progress(next));
        if (next.state !== last.state) onChange();
        last = next;
      }
    } finally {
      isCurrent = false;
    }
  }

  async function settled() {
    // The report says all that there is to say of an invalid model.
    const cause = record.warning ?? (record.verdict !== "invalid" && record.error);
    const error = cause && problem(cause);
    if (!record.verdict) return fill(element, error, record.steps && stepsSection(record));
    fill(element, error, working("Reading the report"));
    const report = await read(`${path}/report`, { signal: viewing.signal }).catch((failure) => {
      isCurrent = false;
      fill(element, error);
      throw failure;
    });
    const more = (link) => [
      recordSections(record, link),
      runsOtherwise(record, report) && stagesSection("On this server", record.stages),
    ];
    fill(element, error, reportView(report, `Version ${record.version}`, more));
  }

  attempt(problems, isBusy(record) ? follow : settled);
  return {
    element: h("div", problems, element),
    shows: (other) => isCurrent && gistOf(other) === gistOf(record),
    close: () => viewing.abort(),
  };
}

function isBusy({ state }) {
  return STEPS.includes(state);
}

/** A load from the model repository can give a version's number to another file. */
function gistOf(record) {
  const { version, state, sha256, options, error, warning, steps } = record;
  return JSON.stringify([
    version,
    isBusy(record) || [state, sha256, options, error, warning, steps],
  ]);
}

/** An ensemble has no report of its own. */
function stepsSection({ version, steps }) {
  const step = ({ model, version }) =>
    h(
      "li",
      h("a", { href: `#/models/${model}${version ? `/${version}` : ""}` }, model),
      h("span.muted", version ? `, version ${version}` : ", its live version"),
    );
  return section(
    "Steps",
    { amount: steps.length },
    h("p", `Version ${version} is an ensemble of these models. Each has its own report.`),
    h("ol.ensemble", steps.map(step)),
  );
}

/** The report is for the target, and this server may lack its GPU. */
function runsOtherwise(record, report) {
  const where = ({ stages }) => stages.map(({ backend, device }) => `${backend} ${device}`).join();
  const differs = record.stages.length > 0 && where(record) !== where(report);
  return differs && [record, report].some(hasStages);
}

function progress({ state, progress }) {
  const now = STEPS.indexOf(state);
  const step = (name, index) =>
    h("li", { class: index < now && "done", "aria-current": index === now && "step" }, name);
  const bar = h("progress", {
    "aria-label": "Build",
    value: progress?.total ? progress.done / progress.total : null,
  });
  const phase =
    progress && h("span.muted", `${progress.phase}: ${progress.done} of ${progress.total}`);
  return h(
    "div.card.building",
    { role: "status" },
    h("ol.steps", [...STEPS, "ready"].map(step)),
    bar,
    phase,
  );
}
