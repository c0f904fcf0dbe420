// Which part of an upload each file is.

/** The parts that the API takes beside the model, and what they are called. */
export const PARTS = new Map([
  ["data", "external data"],
  ["sample", "sample inputs"],
  ["tokenizer", "tokenizer"],
  ["preprocessor", "preprocessor"],
  ["labels", "labels"],
  ["none", "left out"],
]);
const SINGLE = ["tokenizer", "preprocessor", "labels"];
const OTHER_TEXTS = /^(vocab|merges|requirements|licen[cs]e|readme|notice|added_tokens)/i;
const NO_DATA = /\.(np[yz]|json|txt|md|jpe?g|png|webp)$/i;
const MOST_CONFIG_BYTES = 2 ** 24;
// How protobuf writes the key of an entry of `external_data`. The value's length comes next.
const LOCATION = "\n\x08location\x12";
const [CHUNK, LONGEST_ENTRY] = [2 ** 24, 2 ** 13];

export function isModel({ path }) {
  return /\.onnx$/i.test(path);
}

export function baseName(path) {
  return path.split("/").at(-1);
}

/** Whether a file that comes alone is meant to go with a model, and is none itself. */
export function isCompanion({ path }) {
  return NO_DATA.test(path) || /(data|\.bin)$/i.test(path);
}

/**
 * Give each of the other files its `part`, and the `name` that it is sent under. A part that the
 * user has `chosen` stands. What lies in the folder of another of the `models` is left out.
 */
export async function assignParts(model, models, others) {
  const folder = model ? folderOf(model) : "";
  const foreign = models.map(folderOf).filter((other) => !folder.startsWith(other));
  const isForeign = ({ path }) => foreign.some((other) => path.startsWith(other));
  for (const each of others) {
    const part = each.chosen ?? (isForeign(each) ? "none" : await byName(each));
    Object.assign(each, { part, name: each.path });
  }
  const nearness = ({ path, chosen }) =>
    chosen ? 3 : path === folder + baseName(path) ? 2 : Number(!path.includes("/"));
  const nearestFirst = others.toReversed().sort((a, b) => nearness(b) - nearness(a));
  for (const part of SINGLE)
    for (const extra of nearestFirst.filter((each) => each.part === part).slice(1))
      extra.part = "none";

  const has = (part) => others.some((each) => each.part === part);
  for (const each of others.filter(({ part }) => !part)) {
    const isImage = /\.(jpe?g|png|webp)$/i.test(each.path) && has("preprocessor");
    const isText = /\.txt$/i.test(each.path) && !OTHER_TEXTS.test(baseName(each.path));
    each.part = isImage || (isText && has("tokenizer")) ? "sample" : "none";
  }

  if (!model || others.every(({ path, chosen }) => !chosen && NO_DATA.test(path))) return;
  // Exports of one network give their weights the same name, so that alone proves little.
  const isTaken = (each) =>
    isForeign(each) || (folderOf(each) !== folder && models.map(folderOf).includes(folderOf(each)));
  const free = nearestFirst.filter(({ chosen }) => !chosen || chosen === "data");
  for (const name of await (model.locations ??= locationsIn(model.file))) {
    const found =
      free.find(({ path }) => path === folder + name) ??
      free.find(
        (each) => baseName(each.path) === baseName(name) && (each.chosen || !isTaken(each)),
      );
    if (!found) continue;
    Object.assign(found, { part: "data", name });
    free.splice(free.indexOf(found), 1);
  }
}

function folderOf({ path }) {
  return path.slice(0, -baseName(path).length);
}

async function byName({ path, file }) {
  const name = baseName(path).toLowerCase();
  if (/\.np[yz]$/.test(name)) return "sample";
  if (name === "tokenizer.json") return "tokenizer";
  if (name === "preprocessor_config.json") return "preprocessor";
  if (/(labels?|classes|synsets?)(_\w+)?\.(txt|json)$/.test(name)) return "labels";
  return name === "config.json" && (await namesClasses(file)) ? "labels" : null;
}

/** Hugging Face gives a model that has no classes LABEL_0 and so on. */
async function namesClasses(file) {
  try {
    const { id2label } = JSON.parse(await file.slice(0, MOST_CONFIG_BYTES).text());
    return Object.values(id2label).some((label) => !/^LABEL_\d+$/.test(label));
  } catch {
    return false;
  }
}

/** The external-data files that a model names. Searching its bytes spares us a protobuf reader. */
async function locationsIn(file) {
  const found = new Set();
  for (let start = 0; start < file.size; start += CHUNK) {
    const bytes = new Uint8Array(
      await file.slice(start, start + CHUNK + LONGEST_ENTRY).arrayBuffer(),
    );
    for (let at = -1; (at = bytes.indexOf(LOCATION.charCodeAt(0), at + 1)) >= 0 && at < CHUNK;) {
      let end = at;
      while (bytes[end] === LOCATION.charCodeAt(end - at)) end++;
      if (end - at < LOCATION.length) continue;
      const length = bytes[end] < 128 ? bytes[end++] : bytes[end++] - 128 + bytes[end++] * 128;
      found.add(new TextDecoder().decode(bytes.subarray(end, end + length)).replace(/^\.\//, ""));
    }
  }
  return found;
}
