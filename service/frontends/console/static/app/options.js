// The options of a check or a deployment.
import { button, fill, h } from "../dom.js";
import { field, select } from "./widgets.js";

const BOUNDS = ["min", "opt", "max"];

export class Options {
  constructor({ targets }) {
    this.target = select("target", ["auto", ...targets.checkable]);
    Object.assign(this.target.options[0], { value: "auto", textContent: `auto (${targets.auto})` });
    this.ranges = h("div.ranges");
    const text = (name, placeholder) => h("input", { name, placeholder, spellcheck: "false" });
    const more = h(
      "div.fields",
      field("Repair", select("repair", ["true", "false"])),
      field("Fallback", select("fallback", ["auto", "cpu", "none"])),
      field("Batching", select("batching", ["auto", "off"])),
      field("Verify", select("verify", ["require", "warn", "off"])),
      field("Promote", select("promote", ["auto", "manual", "force"])),
      field("Least agreement", text("min_agreement", "from 0 to 1")),
      field("Keep in FP32", text("keep_fp32", "node, /head/*")),
      field("DLA core", text("dla_core", "the less loaded")),
      field("Relative tolerance", text("rtol", "by precision")),
      field("Absolute tolerance", text("atol", "by precision")),
      BOUNDS.map((bound) => field(`${bound}_shapes`, text(`${bound}_shapes`, "input:1x3x224x224"))),
    );
    this.main = [
      field("Target", this.target),
      field("Placement", select("placement", ["gpu", "dla-prefer", "dla-only"])),
      field("Precision", select("precision", ["model", "fp32", "fp16", "bf16"])),
    ];
    const add = button(
      "Add a range",
      () => this.#addRange().querySelector("input").focus(),
      "link",
    );
    this.more = h(
      "details.more-options",
      h("summary", "Ranges and more options"),
      this.ranges,
      h("p", add),
      more,
    );
  }

  /** The options that differ from their defaults. */
  given() {
    const controls = [...this.main, this.more].flatMap((part) => [
      ...part.querySelectorAll("[name]"),
    ]);
    const changed = controls.filter(
      (control) => control.value.trim() && control.selectedIndex !== 0,
    );
    const options = Object.fromEntries(changed.map(({ name, value }) => [name, value.trim()]));
    if (options.keep_fp32) options.keep_fp32 = options.keep_fp32.split(/\s*,\s*/).filter(Boolean);
    const dim = [...this.ranges.children].map(rangeOf).filter(Boolean);
    return dim.length ? { ...options, dim } : options;
  }

  forgetRanges() {
    fill(this.ranges);
  }

  /** Offer a row for each symbolic dim of a checked model, with the range that it got. */
  suggest({ inputs, profiles, symbols }) {
    const aliases = new Map(Object.entries(symbols));
    const ranges = new Map(Object.entries(profiles[0] ?? {}));
    const listed = new Set(
      [...this.ranges.children].map((row) => row.querySelector("input").value),
    );
    for (const { name, shape } of inputs) {
      for (const [axis, dim] of (shape ?? []).entries()) {
        const symbol = aliases.get(dim) ?? dim;
        if (typeof dim !== "string" || !/^\w+$/.test(dim) || listed.has(symbol)) continue;
        listed.add(symbol);
        this.#addRange(
          symbol,
          BOUNDS.map((bound) => ranges.get(name)?.[bound][axis]),
        );
      }
    }
  }

  #addRange(symbol = "", usual = []) {
    const size = (bound, index) =>
      field(bound, h("input", { type: "number", min: 0, placeholder: usual[index] }));
    const row = h(
      "div.fields",
      { role: "group", "aria-label": symbol },
      field("Dim", h("input", { value: symbol })),
      BOUNDS.map(size),
    );
    return this.ranges.appendChild(row);
  }
}

/** `NAME:MIN:OPT:MAX`. A size that is left empty is the suggested one, kept in order with the others. */
function rangeOf(row) {
  const [name, ...inputs] = row.querySelectorAll("input");
  const typed = inputs.map(({ value }) => (value ? Number(value) : null));
  const given = (sizes) => sizes.filter((size) => size !== null);
  if (!name.value || !given(typed).length) return null;
  const completed = (index) => {
    const suggested = Number(inputs[index].placeholder || given(typed)[0]);
    return Math.min(
      Math.max(suggested, ...given(typed.slice(0, index))),
      ...given(typed.slice(index)),
    );
  };
  return [name.value, ...typed.map((size, index) => size ?? completed(index))].join(":");
}
