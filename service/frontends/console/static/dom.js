// Makes elements. A string only ever becomes a text node, so that no name can be markup.
import { printable } from "./format.js";

/** `h("a.quiet", {href, onclick}, "text", [more])`. The attributes may be left out. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build(
    (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag),
    selector,
    rest,
  );
}

/** Replace an element's children. Lists are flattened, and `null` and `false` are left out. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) fragment.append(printable(String(child)));
  }
  element.replaceChildren(fragment);
  return element;
}

export function button(label, onclick, kind = "") {
  return h("button", { type: "button", class: kind, onclick }, label);
}

export function badge(text, tone = text) {
  return h("span.badge", { class: tone }, text);
}

export function table(headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  const body = rows.map((row) => (row instanceof Node ? row : tableRow(row)));
  return h("div.scrolls", h("table", head, h("tbody", body)));
}

export function tableRow(cells, attributes = {}) {
  return h(
    "tr",
    attributes,
    cells.map((cell) => h("td", cell)),
  );
}

/** The first few items, and a button that shows the others. */
export function someOf(items, most, render) {
  const more = button(`Show ${items.length - most} more`, showAll, "link more");
  function showAll() {
    const others = items.slice(most).map(render);
    more.replaceWith(...others);
    (others[0].querySelector("button") ?? others[0]).focus();
  }
  return [items.slice(0, most).map(render), items.length > most && more];
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0) element.setAttribute(name, value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}
