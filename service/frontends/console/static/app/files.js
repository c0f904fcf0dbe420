// The files of an upload: dropped or chosen, and sorted into the parts that the API takes.
import { fill, h } from "../dom.js";
import { bytes } from "../format.js";
import { attempt } from "./widgets.js";

const ROLES = { model: "model", data: "external data", sample: "sample inputs" };

export class Files {
  /** Each is `{part, path, file}`. */
  chosen = [];

  constructor(onChange) {
    this.onChange = onChange;
    this.list = h("ul.files");
    this.problems = h("div");
    const onchange = ({ target }) => {
      const picked = [...target.files].map((file) => ({ path: file.name, file }));
      target.value = "";
      attempt(this.problems, () => this.#add(picked));
    };
    const input = h("input.unseen", {
      type: "file",
      multiple: true,
      "aria-label": "Model files",
      onchange,
    });
    const hint = h(
      "span.muted",
      "with its external data, and an .npz of sample inputs if you have one",
    );
    this.zone = h("label.drop", input, h("strong", "Drop an ONNX file here, or choose one"), hint);
    this.element = h("div.chooser", this.zone, this.list, this.problems);
    this.#acceptDrops();
  }

  get model() {
    return this.chosen.find(({ part }) => part === "model");
  }

  get size() {
    return this.chosen.reduce((sum, { file }) => sum + file.size, 0);
  }

  form() {
    const form = new FormData();
    for (const { part, path, file } of this.chosen) form.append(part, file, path);
    return form;
  }

  /** A drop counts anywhere, since a browser would leave the page to open a file that missed. */
  #acceptDrops() {
    for (const type of ["dragover", "dragleave", "drop"]) {
      addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        this.zone.classList.toggle("over", type === "dragover");
        if (type !== "drop") return;
        location.hash = "#/";
        attempt(this.problems, async () => this.#add(await dropped(event.dataTransfer)));
      });
    }
  }

  /** A new model replaces the last one and its files. Other files are added to it. */
  #add(files) {
    const added = files.map((each) => ({ ...each, part: partOf(each.path) }));
    if (
      added.length === 1 &&
      added[0].part === "data" &&
      !this.model &&
      !/data$|\.bin$/.test(added[0].path)
    ) {
      added[0].part = "model"; // Whatever it is called: the server says if it is no ONNX.
    }
    const models = added.filter(({ part }) => part === "model");
    if (models.length > 1)
      throw new Error(`Expected one model, but got ${models.map(({ path }) => path).join(", ")}.`);
    const isReplaced = (old) =>
      added.some(({ part, path }) => part === old.part && (part !== "data" || path === old.path));
    const kept = models.length && this.model ? [] : this.chosen.filter((old) => !isReplaced(old));
    this.#set([...models, ...kept, ...added.filter(({ part }) => part !== "model")]);
  }

  #set(chosen) {
    this.chosen = chosen;
    const row = (each) => {
      const onclick = () => this.#set(chosen.filter((other) => other !== each));
      const remove = h(
        "button.quiet",
        { type: "button", "aria-label": `Remove ${each.path}`, onclick },
        "✕",
      );
      return h(
        "li",
        h("code", each.path),
        h("span.muted", `${ROLES[each.part]}, ${bytes(each.file.size)}`),
        remove,
      );
    };
    fill(this.list, chosen.map(row));
    this.onChange();
  }
}

function partOf(path) {
  if (/\.onnx$/i.test(path)) return "model";
  return /\.npz$/i.test(path) ? "sample" : "data";
}

async function dropped({ items }) {
  // The items are readable only until the first await.
  const all = [...items]
    .filter(({ kind }) => kind === "file")
    .map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const read = ([entry, file]) =>
    entry?.isDirectory
      ? inFolder(entry, all.length > 1 ? `${entry.name}/` : "")
      : { path: file.name, file };
  return (await Promise.all(all.map(read))).flat();
}

async function inFolder(folder, prefix) {
  const [reader, found] = [folder.createReader(), []];
  for (
    let entries;
    (entries = await new Promise((...settle) => reader.readEntries(...settle))).length;
  ) {
    for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
      const path = prefix + entry.name;
      if (entry.isDirectory) found.push(...(await inFolder(entry, `${path}/`)));
      else found.push({ path, file: await new Promise((...settle) => entry.file(...settle)) });
    }
  }
  return found;
}
