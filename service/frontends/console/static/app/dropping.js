// Files that are dropped on the page or chosen, each as `{path, file}`.
import { h } from "../dom.js";

/**
 * A place to drop or choose files. `onFiles` gets a promise of `{files, folder}`, where `folder`
 * is the name of a folder that was dropped alone. Drops count anywhere on `reach`.
 */
export function dropZone(attributes, content, onFiles, reach = null) {
  const onchange = ({ target }) => {
    const files = [...target.files].map((file) => ({ path: file.name, file }));
    target.value = "";
    if (files.length) onFiles(Promise.resolve({ files }));
  };
  const input = h("input.unseen", { type: "file", ...attributes, onchange });
  const zone = h("label.drop", input, content);
  for (const type of ["dragover", "dragleave", "drop"]) {
    (reach ?? zone).addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop") onFiles(dropped(event.dataTransfer));
    });
  }
  return zone;
}

async function dropped({ items }) {
  // The items are readable only until the first await.
  const all = [...items]
    .filter(({ kind }) => kind === "file")
    .map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const folder = all.length === 1 && all[0][0]?.isDirectory ? all[0][0].name : undefined;
  const read = ([entry, file]) =>
    entry?.isDirectory
      ? inFolder(entry, folder ? "" : `${entry.name}/`)
      : { path: file.name, file };
  return { files: (await Promise.all(all.map(read))).flat(), folder };
}

async function inFolder(folder, prefix) {
  const [reader, entries, found] = [folder.createReader(), [], []];
  for (let more; (more = await new Promise((...settle) => reader.readEntries(...settle))).length;)
    entries.push(...more.filter(({ name }) => !name.startsWith(".")));
  for (const entry of entries.sort((a, b) => a.name.localeCompare(b.name))) {
    const path = prefix + entry.name;
    if (entry.isDirectory) found.push(...(await inFolder(entry, `${path}/`)));
    else found.push({ path, file: await new Promise((...settle) => entry.file(...settle)) });
  }
  return found;
}
