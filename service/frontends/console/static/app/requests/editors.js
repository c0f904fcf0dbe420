// The fields of a request. An editor's `render()` gives them, and its `read()` gives the request:
// its `type` and `body()`, and `curl` and `Python`, which write it as a snippet for a target.
import { fill, h, table } from "../../dom.js";
import { bytes, count } from "../../format.js";
import { dropZone } from "../dropping.js";
import { field } from "../widgets.js";
import { elements, parse, requestBody } from "./inputs.js";
import { asCurl, asPython, bodyAsCurl, bodyAsPython } from "./snippets.js";

/** `known` has the rows of earlier editors, so that what was typed outlasts a change of version. */
export function tensorEditor(inputs, known) {
  const rows = inputs.map((input) => {
    const key = JSON.stringify([input.name, input.datatype, input.optional]);
    const old = known.get(key);
    if (!old?.isEdited && old?.generated !== input.shape.join()) known.set(key, tensorRow(input));
    return known.get(key);
  });
  const headings = ["Input", "Shape", "Values, repeated to fill the shape"];
  return {
    render: () =>
      table(
        headings,
        rows.map(({ cells }) => cells),
      ),
    read() {
      const given = rows.filter(({ isSent }) => isSent()).map(({ read }) => read());
      return {
        type: "application/json",
        body: () => requestBody(given),
        curl: (target, withKey) => asCurl(target, given, withKey),
        Python: (target, withKey) => asPython(target, given, withKey),
      };
    },
  };
}

function tensorRow(input) {
  const { name, datatype, optional } = input;
  const oninput = ({ target }) => {
    row.isEdited = true;
    if (target !== sent) sent.checked = true;
    tell();
  };
  const control = (what, parts) =>
    h("input", {
      "aria-label": `${what} of ${name}`,
      value: parts.join(", "),
      spellcheck: "false",
      oninput,
    });
  const [shape, values, note] = [
    control("Shape", input.shape),
    control("Values", input.values),
    h("div.muted"),
  ];
  const sent = h("input", {
    type: "checkbox",
    "aria-label": `Send ${name}`,
    checked: !optional,
    oninput,
  });
  const read = () => parse(input, shape.value, values.value);
  const tell = () =>
    fill(note, sent.checked ? repetition(read) : "Left out, so the model uses its default");
  const row = {
    generated: input.shape.join(),
    read,
    isSent: () => sent.checked,
    cells: [
      [h("code", name), h("div.muted", datatype), optional && h("label.muted", sent, " optional")],
      shape,
      [values, note],
    ],
  };
  tell();
  return row;
}

function repetition(read) {
  try {
    const input = read();
    const [given, all] = [input.values.length, elements(input)];
    return given < all && `${count(given, "value")}, repeated to make ${all.toLocaleString("en")}`;
  } catch {
    return null; // It is told on sending, and not while it is being typed.
  }
}

export function textEditor() {
  const text = h("textarea.sentence", { rows: 4 }, "The quick brown fox jumps over the lazy dog.");
  const element = field("Text", text);
  return {
    render: () => element,
    read: () => wholeBody(text.value, { type: "text/plain; charset=utf-8", text: text.value }),
  };
}

export function imageEditor() {
  let image = null;
  const preview = h("div.preview");
  async function choose(arriving) {
    const [chosen] = (await arriving).files;
    if (!chosen) return;
    image = chosen.file;
    const caption = h("span.muted", `${image.name}, ${bytes(image.size)}`);
    fill(preview, caption);
    element.dispatchEvent(new Event("input", { bubbles: true }));
    // A canvas needs no address, which the page's policy would refuse.
    const bitmap = await createImageBitmap(image, { resizeHeight: 320 }).catch(() => null);
    if (!bitmap || !caption.parentNode) return;
    const canvas = h("canvas", {
      width: bitmap.width,
      height: bitmap.height,
      role: "img",
      "aria-label": image.name,
    });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    caption.before(canvas);
  }
  const attributes = { accept: "image/jpeg,image/png,image/webp", "aria-label": "Image" };
  const element = dropZone(
    attributes,
    [preview, h("span", "Drop an image here, or choose one")],
    choose,
  );
  return {
    render: () => element,
    read() {
      if (!image) throw new Error("Choose an image first.");
      const type = image.type.startsWith("image/") ? image.type : "image/*";
      return wholeBody(image, { type, path: image.name });
    },
  };
}

function wholeBody(body, content) {
  return {
    type: content.type,
    body: () => body,
    curl: (target, withKey) => bodyAsCurl(target, content, withKey),
    Python: (target, withKey) => bodyAsPython(target, content, withKey),
  };
}
