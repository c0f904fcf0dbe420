// The rows of the option `dim`. A size that is left empty is the model's default.
import { button, h } from "../../dom.js";
import { field, mistake } from "../widgets.js";

const BOUNDS = ["min", "opt", "max"];
const WRITTEN_OUT = /^(.+):(\d+):(\d+):(\d+)$|^(.+):(\d+)$/s;

export class Ranges {
  #rows = [];
  /** The sizes that a check gave each dim that it had no range for, by each of the dim's names. */
  #defaults = new Map();

  constructor(onChange) {
    this.onChange = onChange;
    this.list = h("div.ranges", { oninput: () => this.#showDefaults() });
    const add = button("Add a range", () => this.#add().dim.focus(), "link");
    this.element = h("div", this.list, h("p", add));
  }

  /** What has been typed, as a line for each row. */
  typed() {
    return this.#used().map(({ dim, sizes }) => {
      const given = sizes.map((size, index) => textOf(size) && `${BOUNDS[index]} ${textOf(size)}`);
      return [textOf(dim), ...given].filter(Boolean).join(" ");
    });
  }

  /** Whether `given` needs a check of the model first. Both throw for what cannot be read. */
  lackDefaults() {
    const lacks = ({ name, sizes }) => sizes.includes(null) && !this.#defaults.has(name);
    return this.#used().map(read).some(lacks);
  }

  /** `NAME:MIN:OPT:MAX` for each row. */
  given() {
    return this.#used().map((row) => {
      const { name, sizes } = read(row);
      const usual = this.#defaults.get(name);
      if (sizes.includes(null) && !usual) {
        const known = [...this.#defaults.keys()].map((each) => JSON.stringify(each)).join(", ");
        const instead = known ? `Its dims are ${known}.` : "Give min, opt and max.";
        throw mistake(
          row.dim,
          `The model has no default range for ${JSON.stringify(name)}. ${instead}`,
        );
      }
      return [name, ...completed(sizes, usual)].join(":");
    });
  }

  /** Offer a row for each dim of a checked model. `ranged` is the `dim` that the check had. */
  learn({ inputs, profiles, symbols }, ranged = []) {
    const fileNames = new Map(Object.entries(symbols));
    const given = ranged.map((text) => text.match(WRITTEN_OUT)[1]);
    for (const { name, shape } of inputs) {
      const ranges = profiles.filter((each) => Object.hasOwn(each, name)).map((each) => each[name]);
      for (const [axis, dim] of (shape ?? []).entries()) {
        if (typeof dim !== "string" || !/^\w+$/.test(dim)) continue;
        const names = [fileNames.get(dim) ?? dim, dim];
        if (!this.#rows.some((row) => names.includes(textOf(row.dim)))) this.#add(names[0]);
        if (!ranges.length || names.some((each) => given.includes(each))) continue;
        const [min, opt, max] = BOUNDS.map((bound) => ranges.map((range) => range[bound][axis]));
        for (const each of names)
          this.#defaults.set(each, [Math.min(...min), opt[0], Math.max(...max)]);
      }
    }
    this.#showDefaults();
  }

  /** They hold only for the files and the options that were checked. */
  forgetDefaults() {
    this.#defaults.clear();
    this.#showDefaults();
  }

  forgetOffers() {
    this.#keep(this.#used());
    this.forgetDefaults();
  }

  clear() {
    this.#keep([]);
  }

  /** All but the empty rows, and those that were offered and left alone. */
  #used() {
    return this.#rows.filter(
      ({ dim, sizes, offered }) => textOf(dim) !== offered || sizes.some(textOf),
    );
  }

  #keep(rows) {
    for (const row of this.#rows) if (!rows.includes(row)) row.element.remove();
    this.#rows = rows;
  }

  #showDefaults() {
    for (const { dim, sizes } of this.#rows) {
      const usual = this.#defaults.get(textOf(dim));
      const typed = sizes.map((size) => (/^\d+$/.test(textOf(size)) ? Number(size.value) : null));
      const shown = usual && completed(typed, usual);
      sizes.forEach((size, index) => (size.placeholder = shown?.[index] ?? "auto"));
    }
  }

  #add(offered = "") {
    const dim = h("input", { value: offered, spellcheck: "false" });
    // Not of type number, which would hand us "1e" as if nothing had been typed.
    const sizes = BOUNDS.map(() => h("input", { inputmode: "numeric", placeholder: "auto" }));
    const onclick = () => {
      this.#keep(this.#rows.filter((other) => other !== row));
      this.onChange();
    };
    const element = h(
      "div.range-row",
      { role: "group", "aria-label": offered || "Range" },
      field("Dim", dim),
      sizes.map((size, index) => field(BOUNDS[index], size)),
      h("button.quiet", { type: "button", "aria-label": "Remove the range", onclick }, "✕"),
    );
    const row = { dim, sizes, offered, element };
    this.#rows.push(row);
    this.list.append(element);
    return row;
  }
}

function textOf(input) {
  return input.value.trim();
}

/** A row's name, and its sizes with null for those that are empty. */
function read({ dim, sizes }) {
  const name = textOf(dim);
  if (!name) throw mistake(dim, "A range needs the name of its dim. Check lists the model's dims.");
  const lead = `The range of ${JSON.stringify(name)}`;
  if (!sizes.some(textOf)) {
    const [whole, ...parts] = name.match(WRITTEN_OUT)?.filter(Boolean) ?? [];
    if (!whole) throw mistake(sizes[0], `${lead} has no size. Give one, or remove the range.`);
    return {
      name: parts[0],
      sizes: BOUNDS.map((_, index) => Number(parts[index + 1] ?? parts[1])),
    };
  }
  const number = (size, index) => {
    if (/^\d{0,10}$/.test(textOf(size))) return textOf(size) ? Number(size.value) : null;
    throw mistake(
      size,
      `${lead} needs a whole number as its ${BOUNDS[index]}, but got ${JSON.stringify(textOf(size))}.`,
    );
  };
  return { name, sizes: sizes.map(number) };
}

/** A default moves only as far as the typed sizes require. */
function completed(typed, usual) {
  const given = (sizes) => sizes.filter((size) => size !== null);
  return typed.map(
    (size, index) =>
      size ??
      Math.min(
        Math.max(usual[index], ...given(typed.slice(0, index))),
        ...given(typed.slice(index)),
      ),
  );
}
