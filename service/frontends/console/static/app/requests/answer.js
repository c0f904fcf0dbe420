// An answer, with every number as the server wrote it.
import { button, fill, h, table } from "../../dom.js";
import { count, figure, tensorType } from "../../format.js";
import { attempt, copy } from "../widgets.js";

const MOST_SHOWN = 48;
const MOST_RAW = 20_000;
// A string, to skip it, or what JSON.parse would refuse or round.
const AWKWARD =
  /"(?:[^"\\]|\\.)*"|(NaN|-?Infinity|-0\.0(?![\deE])|(?<![\d.])-?\d{16,}(?![\d.eE]))/g;
const CLASS = /^([^:]+):(\d+):(.*)$/s;

/** With `classifies`, an output of `score:index:label` is shown as a ranking. */
export function answerView(text, milliseconds, classifies) {
  const { model_version, outputs } = JSON.parse(
    text.replace(AWKWARD, (all, awkward) => (awkward ? `{"text":"${awkward}"}` : all)),
  );
  const took = h("span.muted", ` in ${figure(milliseconds)} ms, as the browser saw it.`);
  return [
    h("p", h("strong", `Version ${model_version} answered`), took),
    outputs.map((tensor) => output(tensor, classifies)),
    raw(text),
  ];
}

function output(tensor, classifies) {
  const { name, datatype, data } = tensor;
  const heading = h("p", h("strong", name), " ", h("code.muted", tensorType(tensor)));
  const shown = data.slice(0, MOST_SHOWN);
  if (classifies && datatype === "BYTES" && data.every((each) => CLASS.test(each)))
    return h("div.tensor", heading, table(["Label", "Class", "Score"], shown.map(ranked)));
  const others = data.length > MOST_SHOWN && ` and ${count(data.length - MOST_SHOWN, "other")}`;
  return h(
    "div.tensor",
    heading,
    h("pre", shown.map(written).join(", "), others),
    /^(FP|BF)/.test(datatype) && others && h("p.muted", extremes(data)),
  );
}

function written(value) {
  return value?.text ?? JSON.stringify(value);
}

function ranked(text) {
  const [, score, index, label] = text.match(CLASS);
  return [label, index, score];
}

function extremes(data) {
  let [lowest, highest, at, notFinite] = [Infinity, -Infinity, 0, 0];
  data.forEach((each, index) => {
    const value = Number(each.text ?? each);
    if (!Number.isFinite(value)) notFinite++;
    if (value < lowest) lowest = value;
    if (value > highest) [highest, at] = [value, index];
  });
  if (lowest > highest) return "Every value is NaN.";
  const range = `From ${lowest} to ${highest}, the largest at index ${at}.`;
  return notFinite ? `${range} Not finite: ${count(notFinite, "value")}.` : range;
}

function raw(text) {
  const outcome = h("div.muted");
  const copyAll = () =>
    attempt(outcome, async () => {
      await copy(text);
      fill(outcome, "Copied.");
    });
  const rest = text.length > MOST_RAW && `… and ${count(text.length - MOST_RAW, "more character")}`;
  return h(
    "details.raw",
    h("summary.muted", "The raw answer"),
    h("div.actions", button("Copy the whole answer", copyAll), outcome),
    h("pre", { tabindex: 0 }, text.slice(0, MOST_RAW), rest),
  );
}
