// Brings a part of the page up to date in place, so that focus, scrolling, a selection and a click
// that is under way all survive.
import { h } from "../dom.js";
import { groupBy } from "../format.js";

/**
 * Like `fill`. Elements are matched by `data-key`, or else in their order. A button that looks the
 * same keeps its first listener, so that must not hold on to what can change.
 */
export function refill(element, ...children) {
  matchChildren(element, h("div", children));
}

function matchChildren(element, wanted) {
  const waiting = groupBy(element.childNodes, kindOf);
  const children = [...wanted.childNodes].map((node) => {
    const old = waiting.get(kindOf(node))?.shift();
    return old ? updated(old, node) : node;
  });
  for (const node of [...waiting.values()].flat()) node.remove();
  let next = element.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else element.insertBefore(child, next);
  }
}

function kindOf(node) {
  if (node.nodeName === "BUTTON") return `BUTTON ${node.ariaLabel} ${node.textContent}`;
  return `${node.nodeName} ${node.dataset?.key}`;
}

function updated(old, wanted) {
  if (old.isEqualNode(wanted)) return old;
  if (old instanceof Text) return Object.assign(old, { data: wanted.data });
  for (const name of old.getAttributeNames())
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) old.setAttribute(name, value);
  matchChildren(old, wanted);
  return old;
}
