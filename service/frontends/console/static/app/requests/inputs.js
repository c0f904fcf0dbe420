// The inputs of a request to try: `{name, datatype, shape, values}`, where the values repeat to
// fill the shape. Values stay JSON text, since JavaScript's numbers would round an INT64.
import { count } from "../../format.js";

const MOST_ELEMENTS = 2 ** 24;
const USUAL_LENGTH = 8;
const TOKEN = /"(?:[^"\\]|\\.)*"|[^\s,[\]]+/g;
const LITERAL = /^(?:-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|NaN|-?Infinity)$/;

/**
 * Small inputs for the `served` ones of the model's metadata. Its report, if it has one, says which
 * sizes the model takes.
 */
export function generate(served, report) {
  const ranges = new Map(Object.entries(report?.profiles[0] ?? {}));
  const sizes = new Map();
  return served.map(({ name, datatype, shape: open, optional }) => {
    const [port, range] = [report?.inputs.find((each) => each.name === name), ranges.get(name)];
    const dims = port?.shape ?? open.map((size) => (size < 0 ? null : size));
    const sizeOf = (dim, axis) => {
      if (Number.isInteger(dim)) return dim;
      const size = sizes.get(dim) ?? freeSize(axis, dims.length, range);
      if (dim) sizes.set(dim, size);
      return size;
    };
    const shape = port && !port.shape && range ? range.min : asServed(open, dims, dims.map(sizeOf));
    const values = range?.values?.opt.map(String) ?? valuesFor(name, datatype);
    return { name, datatype, optional, shape, values: values.slice(0, elements({ shape })) };
  });
}

/** A repository's `reshape` gives clients other axes than the file has, in the same order. */
function asServed(open, dims, sizes) {
  const free = sizes.filter((_, axis) => !Number.isInteger(dims[axis]));
  const inOrder = free.length === open.filter((size) => size < 0).length;
  const sizeAt = (axis) => (inOrder ? free.shift() : open.length === dims.length ? sizes[axis] : 1);
  return open.map((size, axis) => (size < 0 ? sizeAt(axis) : size));
}

/** Read the two fields of an input. */
export function parse({ name, datatype }, shapeText, valuesText) {
  const fault = (text) => new Error(`Input ${JSON.stringify(name)}: ${text}.`);
  const sizes = shapeText.split(/[\s,xX×[\]]+/).filter(Boolean);
  if (!sizes.every((size) => /^\d+$/.test(size)))
    throw fault(`expected a shape such as 1, 3, but got ${shapeText}`);
  const values = valuesText.match(TOKEN) ?? [];
  const wrong = values.find((value) => !LITERAL.test(value) && !isString(value));
  if (wrong)
    throw fault(`expected a number, true, false or text in double quotes, but got ${wrong}`);
  const input = { name, datatype, shape: sizes.map(Number), values };
  if (elements(input) > MOST_ELEMENTS)
    throw fault(`the console sends at most ${MOST_ELEMENTS} elements`);
  if (elements(input) && !values.length) throw fault("expected at least one value");
  if (values.length > elements(input))
    throw fault(
      `got ${count(values.length, "value")}, but the shape [${sizes.join(", ")}] holds ${elements(input)}`,
    );
  return input;
}

export function elements({ shape }) {
  return shape.reduce((product, size) => product * size, 1);
}

/** The request's JSON. `dataOf(input)` gives what stands between the brackets of its data. */
export function requestBody(inputs, dataOf = repeated) {
  const tensor = (input) => {
    const { name, datatype, shape } = input;
    return `${JSON.stringify({ name, datatype, shape }).slice(0, -1)},"data":[${dataOf(input)}]}`;
  };
  return `{"inputs":[${inputs.map(tensor).join(",")}]}`;
}

export function repeated(input) {
  return Array.from(
    { length: elements(input) },
    (_, index) => input.values[index % input.values.length],
  ).join(",");
}

/** One row, a short sequence, and an image of the usual size. */
function freeSize(axis, rank, range) {
  if (!range) return axis ? USUAL_LENGTH ** (rank > 3 ? 2 : 1) : 1;
  if (!axis) return Math.min(Math.max(range.min[axis], 1), range.max[axis]);
  return rank > 2
    ? range.opt[axis]
    : Math.min(Math.max(range.min[axis], USUAL_LENGTH), range.max[axis]);
}

function valuesFor(name, datatype) {
  const draw = (value) => Array.from({ length: 7 }, () => String(value()));
  const isMask = /mask/i.test(name);
  if (datatype === "BYTES") return ['"one"', '"two"', '"three"'];
  if (datatype === "BOOL") return isMask ? ["true"] : ["true", "false"];
  if (isMask || (/INT/.test(datatype) && /len/i.test(name))) return ["1"];
  if (/INT8/.test(datatype)) return draw(() => Math.floor(Math.random() * 128));
  // Integers are often indices, and 0 and 1 are inside nearly every table.
  return /INT/.test(datatype)
    ? ["1", "0"]
    : draw(() => (10 + Math.floor(Math.random() * 80)) / 100);
}

function isString(token) {
  try {
    return typeof JSON.parse(token) === "string";
  } catch {
    return false;
  }
}
