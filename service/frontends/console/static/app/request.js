// Tries a request, and shows it as curl or Python.
import { button, fill, h, table } from "../dom.js";
import { count, figure, tensorType } from "../format.js";
import { call, inferenceNeedsKey } from "./api.js";
import { generate, parse, requestBody } from "./inputs.js";
import { asCurl, asPython, inferPath } from "./snippets.js";
import { attempt, copy } from "./widgets.js";

const MOST_SHOWN = 48;
// A string, to skip it, or what JSON.parse would refuse or round.
const AWKWARD = /"(?:[^"\\]|\\.)*"|(NaN|-?Infinity|(?<![\d.])-?\d{16,}(?![\d.eE]))/g;

export function requestView(record, report) {
  const rows = generate(report).map((input) => {
    const control = (what, parts) =>
      h("input", {
        "aria-label": `${what} of ${input.name}`,
        value: parts.join(", "),
        spellcheck: "false",
      });
    return { input, shape: control("Shape", input.shape), values: control("Values", input.values) };
  });
  const inputs = () =>
    rows.map(({ input, shape, values }) => parse(input, shape.value, values.value));
  const needsKey = inferenceNeedsKey();
  const [problems, snippet] = [h("div"), h("div")];
  const answer = h("div", { role: "status" }, h("p.muted", "Send the request to see its outputs."));

  async function send() {
    const body = requestBody(inputs());
    fill(answer, h("progress", { "aria-label": "Request" }));
    const began = performance.now();
    try {
      const text = await (await call(inferPath(record), { method: "POST", body })).text();
      const took = h(
        "p.muted",
        `Answered in ${figure(performance.now() - began)} ms, as the browser saw it.`,
      );
      const { outputs } = JSON.parse(
        text.replace(AWKWARD, (all, awkward) => (awkward ? `{"text":"${awkward}"}` : all)),
      );
      fill(answer, took, outputs.map(output));
    } finally {
      answer.querySelector("progress")?.remove();
    }
  }

  const copyAs = (language, write) =>
    button(`Copy as ${language}`, () =>
      attempt(problems, async () => {
        const text = write(record, inputs(), await needsKey);
        const note = h("p.muted", { role: "status" });
        fill(snippet, note, h("pre", { tabindex: 0 }, text));
        await copy(text);
        fill(note, `Copied as ${language}.`);
      }),
    );
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(problems, send);
  };
  const cells = rows.map(({ input, shape, values }) => [
    [h("code", input.name), h("div.muted", input.datatype)],
    shape,
    values,
  ]);
  const form = h(
    "form.card",
    { onsubmit, oninput: () => fill(snippet) },
    h("h3", "Request"),
    table(["Input", "Shape", "Values, repeated to fill the shape"], cells),
    h(
      "div.actions",
      h("button.primary", "Send"),
      copyAs("curl", asCurl),
      copyAs("Python", asPython),
    ),
    problems,
    snippet,
  );
  return h(
    "div.request",
    form,
    h("section.card", { "aria-label": "Answer" }, h("h3", "Answer"), answer),
  );
}

function output(tensor) {
  const { name, datatype, data } = tensor;
  const isFloat = /^(FP|BF)/.test(datatype);
  const text = (value) => value?.text ?? (isFloat ? figure(value, 6) : JSON.stringify(value));
  const others = data.length > MOST_SHOWN && ` and ${count(data.length - MOST_SHOWN, "other")}`;
  return h(
    "div.output",
    h("p", h("strong", name), " ", h("code.muted", tensorType(tensor))),
    h("pre", data.slice(0, MOST_SHOWN).map(text).join(", "), others),
    isFloat && others && h("p.muted", extremes(data)),
  );
}

function extremes(data) {
  let [lowest, highest, at, notFinite] = [Infinity, -Infinity, 0, 0];
  data.forEach((each, index) => {
    const value = Number(each.text ?? each);
    if (!Number.isFinite(value)) notFinite++;
    if (value < lowest) lowest = value;
    if (value > highest) [highest, at] = [value, index];
  });
  const range = `From ${figure(lowest)} to ${figure(highest)}, the largest at index ${at}.`;
  return notFinite ? `${range} Not finite: ${count(notFinite, "value")}.` : range;
}
