// A request as a command or a program. Both are ASCII, and name the key's variable, never the key.
import { modelPath } from "../api.js";
import { elements, repeated, requestBody } from "./inputs.js";

const KEY = "TENSORGATE_INFER_KEY";
const MOST_WRITTEN_OUT = 256;
// JSON never holds this character unescaped, so it can mark where a tensor's data goes.
const GAP = "\0";
// `fill N a b c` writes N values, since an image written out would be too long to paste.
const FILL = `fill() {
  n=$1; shift
  printf '%s\\n' "$@" | awk -v n="$n" '{ v[NR - 1] = $0 } END { for (i = 0; i < n; i++) printf "%s%s", (i ? "," : ""), v[i % NR] }'
}`;
const LITERALS = {
  true: "True",
  false: "False",
  NaN: "np.nan",
  Infinity: "np.inf",
  "-Infinity": "-np.inf",
};
const DTYPES = { BOOL: "bool", BYTES: "object", BF16: "ml_dtypes.bfloat16" };

/** With no `version`, the live one answers. */
export function inferPath({ name, version }) {
  return `${modelPath(name, version, "v2")}/infer`;
}

export function asCurl(target, inputs, withKey) {
  const curl = (data) => curlCommand(target, "application/json", data, withKey);
  const isLarge = (input) => elements(input) > MOST_WRITTEN_OUT;
  const large = inputs.filter(isLarge);
  const pieces = requestBody(inputs, (input) => (isLarge(input) ? GAP : repeated(input))).split(
    GAP,
  );
  if (!large.length) return curl(shellWord(pieces[0]));
  const data = (input) =>
    input ? `  fill ${elements(input)} ${input.values.map(shellWord).join(" ")}\n` : "";
  const lines = pieces.map(
    (piece, index) => `  printf '%s' ${shellWord(piece)}\n${data(large[index])}`,
  );
  return `${FILL}\n{\n${lines.join("")}} | ${curl("@-")}`;
}

export function asPython({ name, version }, inputs, withKey) {
  const { host, pathname, protocol } = new URL(".", document.baseURI);
  const tensor = (input) => {
    const dtype =
      DTYPES[input.datatype] ?? `np.${input.datatype.toLowerCase().replace("fp", "float")}`;
    const values = input.values.map((value) =>
      value[0] === '"' ? pythonString(JSON.parse(value)) : (LITERALS[value] ?? value),
    );
    return `    tensor(${pythonString(input.name)}, "${input.datatype}", [${input.shape.join(", ")}], np.array([${values.join(", ")}], ${dtype})),`;
  };
  const headers = withKey ? ", headers=headers" : "";
  const lines = [
    withKey && "import os\n",
    inputs.some(({ datatype }) => datatype === "BF16") && "import ml_dtypes",
    "import numpy as np",
    "import tritonclient.http as triton\n\n",
    "def tensor(name, datatype, shape, values):",
    "    made = triton.InferInput(name, shape, datatype)",
    "    made.set_data_from_numpy(np.resize(values, shape))",
    "    return made\n\n",
    "inputs = [",
    ...inputs.map(tensor),
    "]",
    withKey && `headers = {"Authorization": f"Bearer {os.environ['${KEY}']}"}`,
    `client = triton.InferenceServerClient(${pythonString(host + pathname.slice(0, -1))}${protocol === "https:" ? ", ssl=True" : ""})`,
    `result = client.infer(${pythonString(name)}, inputs${version ? `, "${version}"` : ""}${headers})`,
    'for output in result.get_response()["outputs"]:',
    '    print(repr(output["name"]), result.as_numpy(output["name"]))',
  ];
  return lines.filter(Boolean).join("\n");
}

/** For a request whose whole body is a `text`, or the file at `path`. */
export function bodyAsCurl(target, { type, text, path }, withKey) {
  if (path) return curlCommand(target, type, `@${shellText(path)}`, withKey);
  return `printf '${printfFormat(text)}' | ${curlCommand(target, type, "@-", withKey)}`;
}

export function bodyAsPython(target, { type, text, path }, withKey) {
  const body = path ? `Path(${pythonString(path)}).read_bytes()` : `${pythonString(text)}.encode()`;
  const key = withKey ? `, "Authorization": f"Bearer {os.environ['${KEY}']}"` : "";
  const lines = [
    "import json",
    withKey && "import os",
    path && "from pathlib import Path",
    "from urllib.request import Request, urlopen\n",
    `body = ${body}`,
    `headers = {"Content-Type": ${pythonString(type)}${key}}`,
    `with urlopen(Request(${pythonString(addressOf(target))}, body, headers)) as answer:`,
    '    print(json.load(answer)["outputs"])',
  ];
  return lines.filter(Boolean).join("\n");
}

function addressOf(target) {
  return new URL(inferPath(target), document.baseURI).href;
}

function curlCommand(target, type, data, withKey) {
  const lines = [
    `curl -sS ${shellWord(addressOf(target))}`,
    `-H ${shellWord(`Content-Type: ${type}`)}`,
    withKey && `-H "Authorization: Bearer $${KEY}"`,
    `--data-binary ${data}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

/** Quote any text, which unlike JSON has no escapes of its own. */
function shellText(text) {
  return /^[ -~]*$/.test(text) ? shellWord(text) : `"$(printf '${printfFormat(text)}')"`;
}

/** Octal escapes stand for all that printf or single quotes would not take as it is. */
function printfFormat(text) {
  const octal = (byte) => `\\${byte.toString(8).padStart(3, "0")}`;
  const escape = (character) => [...new TextEncoder().encode(character)].map(octal).join("");
  return text.replace(/^-|[^ -~]|['%\\]/gu, escape);
}

/** Quote a piece of JSON. What is not ASCII can only be in its strings, where escapes are allowed. */
function shellWord(text) {
  const ascii = text.replace(/[^ -~]/g, (unit) => `\\u${hex(unit, 4)}`);
  return /^[\w.-]+$/.test(ascii) ? ascii : `'${ascii.replaceAll("'", "'\\''")}'`;
}

function pythonString(text) {
  return JSON.stringify(text).replace(/[^ -~]/gu, (character) => `\\U${hex(character, 8)}`);
}

function hex(character, digits) {
  return character.codePointAt(0).toString(16).padStart(digits, "0");
}
