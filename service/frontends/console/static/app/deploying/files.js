// The files of an upload, and the list that says what each is taken for.
import { fill, h } from "../../dom.js";
import { bytes, count, groupBy } from "../../format.js";
import { dropZone } from "../dropping.js";
import { attempt, field, problem, working } from "../widgets.js";
import { assignParts, baseName, isCompanion, isModel, PARTS } from "./parts.js";

const MOST_LISTED = 3;
const QUICK_MS = 300;

export class Files {
  /** Each file is `{path, file}`. `model` is one of the `models`, or undefined. */
  models = [];
  others = [];
  model;
  /** The name of the folder that the models were dropped in. */
  folder;
  /** Why no files are taken now, if so. */
  refusal = null;
  /** Settles when each file has its part. */
  sorted = Promise.resolve();

  constructor(onChange) {
    this.onChange = onChange;
    this.list = h("div.files");
    this.problems = h("div");
    const onFiles = async (arriving) => {
      if (!this.element.isConnected) {
        // Only a model leads here from another page, and not an image that missed its field.
        if (!(await arriving).files.some(isModel)) return;
        location.hash = "#/";
      }
      if (this.refusal) fill(this.problems, problem(this.refusal));
      else this.#change(async () => this.#add(await arriving));
    };
    const content = [
      h("strong", "Drop an ONNX file or its folder here, or choose files"),
      h("span.muted", "with its external data, and any samples, tokenizer, preprocessor or labels"),
    ];
    // A drop counts anywhere, since a browser would leave the page to open a file that missed.
    const zone = dropZone(
      { multiple: true, "aria-label": "Model files" },
      content,
      onFiles,
      window,
    );
    this.element = h("div.chooser", zone, this.list, this.problems);
  }

  get size() {
    return this.#sent().reduce((sum, { file }) => sum + file.size, 0);
  }

  form() {
    const form = new FormData();
    for (const { part, name, file } of this.#sent()) form.append(part, file, name);
    return form;
  }

  refuse(reason) {
    this.refusal = reason;
    fill(this.problems);
  }

  clear() {
    return this.#change(() => Object.assign(this, { models: [], others: [], model: undefined }));
  }

  #sent() {
    const model = { ...this.model, part: "model", name: this.model.path };
    return [model, ...this.others.filter(({ part }) => part !== "none")];
  }

  /** One at a time, since sorting reads files. */
  #change(edit) {
    const change = async () => {
      const timer = setTimeout(() => fill(this.problems, working("Reading the files")), QUICK_MS);
      try {
        await edit();
        await assignParts(this.model, this.models, this.others);
      } finally {
        clearTimeout(timer);
        fill(this.problems);
        this.#show();
        this.onChange();
      }
    };
    return (this.sorted = this.sorted.then(() => attempt(this.problems, change)));
  }

  /** A new model replaces the last one and its files. Other files are added to it. */
  #add({ files, folder }) {
    // Whatever it is called: the server says if it is no ONNX.
    const isLone = files.length === 1 && !this.models.length && !isCompanion(files[0]);
    const models = isLone ? files : files.filter(isModel);
    if (models.length) {
      if (this.models.length) this.others = [];
      const usual =
        models.length > 1 ? models.filter(({ path }) => baseName(path) === "model.onnx") : models;
      Object.assign(this, { models, folder, model: usual.length === 1 ? usual[0] : undefined });
    }
    const paths = new Set(files.map(({ path }) => path));
    const kept = this.others.filter(({ path }) => !paths.has(path));
    this.others = [...kept, ...files.filter((each) => !models.includes(each))];
  }

  #show() {
    const open = [...this.list.querySelectorAll("[open]")].map(({ dataset }) => dataset.part);
    const groups = groupBy(this.others, ({ part }) => part);
    const group = ([part, title]) => {
      const rows = (groups.get(part) ?? []).map((each) => this.#otherRow(each));
      if (rows.length <= MOST_LISTED) return rows;
      const summary = h("summary.muted", `${count(rows.length, "file")}: ${title}`);
      return h("details", { "data-part": part, open: open.includes(part) }, summary, rows);
    };
    fill(this.list, this.models.length > 0 && this.#modelRow(), [...PARTS].map(group));
  }

  #modelRow() {
    const { models, model } = this;
    const remove = () => Object.assign(this, { models: [], model: undefined });
    if (models.length === 1) return this.#row(model, h("span.muted", "model"), remove);
    const choice = (each, value) =>
      h("option", { value, selected: each === model }, `${each.path}, ${bytes(each.file.size)}`);
    const onchange = ({ target }) => this.#change(() => (this.model = models[target.value]));
    const prompt = !model && h("option", { value: "none" }, "Choose one");
    const picker = h("select", { onchange }, prompt, models.map(choice));
    return field(`Model, one of ${models.length}`, picker);
  }

  #otherRow(each) {
    const choice = ([value, title]) => h("option", { value, selected: value === each.part }, title);
    const onchange = ({ target }) => this.#change(() => (each.chosen = target.value));
    const part = h(
      "select",
      { "aria-label": `Use of ${each.path}`, onchange },
      [...PARTS].map(choice),
    );
    return this.#row(
      each,
      part,
      () => (this.others = this.others.filter((other) => other !== each)),
    );
  }

  #row({ path, file }, part, remove) {
    const onclick = () => this.#change(remove);
    return h(
      "div.file",
      h("code", path),
      h("span.muted", bytes(file.size)),
      part,
      h("button.quiet", { type: "button", "aria-label": `Remove ${path}`, onclick }, "✕"),
    );
  }
}
