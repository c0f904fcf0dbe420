// The sections that a version's record adds to its report.
import { badge, h, someOf, table } from "../../dom.js";
import { bytes, count, figure } from "../../format.js";
import { section } from "../../report/sections.js";

const SERVED = {
  float: "This server answers with the float graph, and not with the quantized one.",
  quantized: "This server answers with the quantized graph.",
};
const AGAINST = { float: "the float model", live: "the version that was live" };

export function recordSections(
  { verification, rounding, engines, accuracy = [], not_measured = [], served_graph },
  link,
) {
  const checks = [verification, rounding].filter(Boolean);
  return [
    accuracy.length + not_measured.length > 0 &&
      section("Accuracy", {}, [
        served_graph && h("p", SERVED[served_graph]),
        accuracy.map(agreement),
        not_measured.map(omission),
      ]),
    checks.length > 0 &&
      section(
        "Verification",
        {},
        checks.map((check) => comparison(check, link)),
      ),
    engines.length > 0 && section("TensorRT plans", { amount: engines.length }, engines.map(plan)),
  ];
}

function outcome(passed) {
  if (passed === null) return badge("not compared", "none");
  return passed ? badge("passed", "ready") : badge("failed");
}

function comparison(
  { passed, backend, outputs, inner, cases, inputs, reason, first_divergence, not_compared },
  link,
) {
  const error = (value) => (value === null ? "not finite" : figure(value, 2));
  const row = ([name, each]) => [
    [h("code", name), !each.passed && [" ", outcome(false)]],
    error(each.max_abs_error),
    error(each.max_rel_error),
  ];
  const rows = [...Object.entries(outputs), ...Object.entries(inner)].map(row);
  const on = cases.length > 0 && `, on ${count(cases.length, `${inputs} case`)}`;
  return [
    h("p", outcome(passed), ` ${backend} against the reference`, on),
    reason && h("p", reason),
    first_divergence && h("p", "It first diverges at ", link(first_divergence)),
    rows.length > 0 && table(["Tensor", "Max abs. error", "Max rel. error"], rows),
    someOf(not_compared, 3, omission),
  ];
}

function omission({ what, reason }) {
  return h("p.muted", `Not compared: ${what}. ${reason}`);
}

/** Rounded down, so that only full agreement reads as 100%. */
function percent(share) {
  return `${Math.floor(share * 10000 + 1e-8) / 100}%`;
}

/** One entry of a record's `accuracy`, as a line. */
export function agreementLine({ against, rows, measure, agreement, inputs }) {
  const on = `${count(rows, "row")} of ${inputs === "generated" ? "generated inputs" : "samples"}`;
  return [
    h("strong", percent(agreement)),
    ` agreement (${measure}) with ${AGAINST[against]}, on ${on}.`,
  ];
}

function agreement(accuracy) {
  const { outputs, inputs } = accuracy;
  const row = ([name, each]) => [h("code", name), each.measure, percent(each.agreement)];
  return [
    h("p", agreementLine(accuracy)),
    inputs === "generated" &&
      h("p.muted", "That says little about real inputs. Upload samples of them."),
    Object.keys(outputs).length > 1 &&
      table(["Output", "Measure", "Agreement"], Object.entries(outputs).map(row)),
  ];
}

function plan({ target, device, state, bytes: size, seconds, cached, verification }) {
  const made =
    state === "built" &&
    `${bytes(size)}, ${cached ? "from the store" : `in ${figure(seconds, 2)} s`}. `;
  const verified = verification
    ? ["Verification ", outcome(verification.passed)]
    : made && "No GPU has run it yet.";
  return [
    h(
      "p",
      badge(state, state === "built" ? "ready" : "failed"),
      ` for ${target}`,
      device && ` on ${device}`,
    ),
    h("p.muted", made, verified),
  ];
}
