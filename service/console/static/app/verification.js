// The sections that a version's record adds to its report.
import { badge, h, someOf, table } from "../dom.js";
import { bytes, count, figure } from "../format.js";
import { section } from "../report/sections.js";

export function recordSections({ verification, rounding, engines }, link) {
  const checks = [verification, rounding].filter(Boolean);
  return [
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
    someOf(not_compared, 3, ({ what, reason }) => h("p.muted", `Not compared: ${what}. ${reason}`)),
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
