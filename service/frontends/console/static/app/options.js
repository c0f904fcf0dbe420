// The options of a check or a deployment.
import { button, fill, h } from "../dom.js";
import { field, select } from "./widgets.js";

const BOUNDS = ["min", "opt", "max"];
// These are always in sight. The others are folded away, where `dim` has rows of its own.
const MAIN = ["target", "placement", "precision"];

export class Options {
  /** `declared` is the server's list of options. */
  constructor({ targets }, declared) {
    this.declared = declared.filter(({ name }) => name !== "dim");
    this.controls = Object.fromEntries(this.declared.map((each) => [each.name, controlFor(each)]));
    this.target = this.controls.target;
    Object.assign(this.target.options[0], { value: "auto", textContent: `auto (${targets.auto})` });
    this.ranges = h("div.ranges");
    const fields = (options) => options.map(({ name, label }) => field(label, this.controls[name]));
    const others = this.declared.filter(({ name }) => !MAIN.includes(name));
    const more = h(
      "div.fields",
      fields(others.filter(({ choices }) => choices.length)),
      fields(others.filter(({ choices }) => !choices.length)),
    );
    this.main = fields(this.declared.filter(({ name }) => MAIN.includes(name)));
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
    const options = {};
    for (const { name, initial, repeats } of this.declared) {
      const text = this.controls[name].value.trim();
      if (text && text !== String(initial))
        options[name] = repeats ? text.split(/\s*,\s*/).filter(Boolean) : text;
    }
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

function controlFor({ name, choices, initial, hint }) {
  if (!choices.length) return h("input", { name, placeholder: hint ?? "", spellcheck: "false" });
  return Object.assign(select(name, choices.map(String)), { value: String(initial) });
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
