// Finds nodes in the picture.
import { fill, h } from "../dom.js";

const LABEL = "Find a node, operator, tensor or weight";

/** Enter goes to the next match, and Shift+Enter to the one before. */
export function search(nodes, reveal) {
  let [matches, at] = [[], -1];
  const status = h("span.muted", { role: "status" });
  const oninput = ({ target }) => {
    const words = target.value.toLowerCase().match(/\S+/g);
    [matches, at] = [words ? find(nodes, words) : [], -1];
    fill(status, words && (matches.length ? `${matches.length} found, press Enter` : "None found"));
  };
  const onkeydown = ({ key, shiftKey }) => {
    if (key !== "Enter" || !matches.length) return;
    at = shiftKey ? (at < 1 ? matches.length : at) - 1 : (at + 1) % matches.length;
    fill(status, `${at + 1} of ${matches.length}`);
    reveal(matches[at]);
  };
  return [
    h("input", { type: "search", placeholder: LABEL, "aria-label": LABEL, oninput, onkeydown }),
    status,
  ];
}

/** Those that have every word. "layer.3" finds layer.30 only where there is no layer.3. */
function find(nodes, words) {
  const having = (has) =>
    nodes.filter((node) => {
      const text = textOf(node);
      return words.every((word) => has(text, word));
    });
  const exact = having(hasWholeNumber);
  return exact.length ? exact : having((text, word) => text.includes(word));
}

function hasWholeNumber(text, word) {
  const goesOn = (rest) => /\d$/.test(word) && /^\d/.test(rest);
  return !text.split(word).slice(1).every(goesOn);
}

function textOf({ name, op, outputs, inner = [], modules = [], weights, inInt8 }) {
  const names = [name, op, ...outputs, ...inner, ...modules, ...weights.keys()];
  return [...names, inInt8 ? "INT8" : ""].join(" ").toLowerCase();
}
