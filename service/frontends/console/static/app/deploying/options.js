// The options of a check or a deployment.
import { fill, h } from "../../dom.js";
import { shorten } from "../../format.js";
import { field, mistake, select } from "../widgets.js";
import { Ranges } from "./ranges.js";

// These are always in sight. The others are folded away, where `dim` has rows of its own.
const MAIN = ["target", "placement", "precision"];
const JSON_HINT = '[{"input": {"min": [1, 3], "opt": [8, 3], "max": [32, 3]}}]';

export class Options {
  /** `declared` is the server's list of options. */
  constructor({ targets }, declared, onChange) {
    this.onChange = onChange;
    this.declared = declared.filter(({ name }) => name !== "dim");
    this.controls = Object.fromEntries(this.declared.map((each) => [each.name, controlFor(each)]));
    for (const control of Object.values(this.controls)) {
      control.addEventListener("input", () => {
        this.ranges.forgetDefaults();
        this.#changed();
      });
    }
    this.target = this.controls.target;
    Object.assign(this.target.options[0], { value: "auto", textContent: `auto (${targets.auto})` });
    this.ranges = new Ranges(() => this.#changed());
    this.ranges.element.addEventListener("input", () => this.#changed());

    const fields = (options) => options.map(({ name, label }) => field(label, this.controls[name]));
    const others = this.declared.filter(({ name }) => !MAIN.includes(name));
    const order = ({ choices, isJson }) => (choices.length ? 0 : isJson ? 2 : 1);
    this.main = fields(this.declared.filter(({ name }) => MAIN.includes(name)));
    this.summary = h("span.set");
    this.more = h(
      "details.more-options",
      h("summary", h("span", "Ranges and more options"), this.summary),
      this.ranges.element,
      h("div.fields", fields(others.sort((a, b) => order(a) - order(b)))),
    );
  }

  /** Differs whenever what would be sent does. */
  get state() {
    return JSON.stringify([this.#set().map(({ name, text }) => [name, text]), this.ranges.typed()]);
  }

  /** The options that differ from their defaults, but for `dim`. */
  given() {
    const valueOf = ({ name, label, text, repeats, isJson }) => {
      if (repeats) return text.split(/\s*,\s*/).filter(Boolean);
      try {
        return isJson ? JSON.parse(text) : text;
      } catch (error) {
        throw mistake(this.controls[name], `${label} must be JSON. ${error.message}`);
      }
    };
    return Object.fromEntries(this.#set().map((each) => [each.name, valueOf(each)]));
  }

  clear() {
    for (const { name, initial, choices } of this.declared)
      this.controls[name].value = choices.length ? String(initial ?? "") : "";
    this.ranges.clear();
    this.#changed();
  }

  #set() {
    return this.declared
      .map((each) => ({ ...each, text: this.controls[each.name].value.trim() }))
      .filter(({ text, initial }) => text && text !== String(initial ?? ""));
  }

  #changed() {
    const folded = this.#set().filter(({ name }) => !MAIN.includes(name));
    const set = [...this.ranges.typed(), ...folded.map(({ name, text }) => `${name}=${text}`)];
    fill(
      this.summary,
      set.map((text) => [" ", h("code", shorten(text, 40))]),
    );
    this.onChange();
  }
}

function controlFor({ name, choices, initial, hint, meaning, isJson }) {
  const title = `${name}: ${meaning}`;
  if (choices.length)
    return Object.assign(select(name, choices.map(String)), {
      value: String(initial ?? ""),
      title,
    });
  const placeholder = hint ?? (isJson && JSON_HINT);
  return h(isJson ? "textarea" : "input", { name, title, placeholder, spellcheck: "false" });
}
