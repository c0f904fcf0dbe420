// Numbers, shapes and names as text.

/** Escape what would hide or reorder text instead of showing. Line feeds are kept. */
export function printable(text) {
  const escape = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return text.replace(/(?!\n)[\p{Cc}\p{Cf}]/gu, escape);
}

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function shape(dims) {
  return dims ? `[${dims.map((dim) => dim ?? "?").join(", ")}]` : "unknown rank";
}

export function tensorType(tensor) {
  return `${tensor.datatype ?? "?"} ${shape(tensor.shape)}`;
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 3);
  return `${figure(size / 1000 ** power)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

export function figure(number, digits = 3) {
  const isTiny = number !== 0 && Math.abs(number) < 1e-3;
  return isTiny ? number.toExponential(digits - 1) : String(Number(number.toPrecision(digits)));
}

/** Never 100% for a part, or 0% for something. */
export function percent(share) {
  if (share > 0 && share < 0.001) return "under 0.1%";
  if (share > 0.999 && share < 1) return "over 99.9%";
  return `${Number((share * 100).toFixed(1))}%`;
}

/** Cut out the middle, since names differ at both ends. */
export function shorten(text, most) {
  const characters = [...printable(text)];
  if (characters.length <= most) return characters.join("");
  const head = Math.floor((most - 1) / 2);
  return [...characters.slice(0, head), "…", ...characters.slice(head + 1 - most)].join("");
}

/** A message without its names, shapes and numbers, which repeats of it have in common. */
export function gist(message) {
  return message.replace(/"(?:[^"\\]|\\.)*"|\[[^\]]*\]|\b\d[\d.,]*(?:e[-+]?\d+)?/g, "");
}

export function firstOf(messages) {
  return new Set(messages).size === 1 ? messages[0] : `The first: ${messages[0]}`;
}

/** `Map.groupBy`, which older browsers lack. */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
