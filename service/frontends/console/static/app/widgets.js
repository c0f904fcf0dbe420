// Fields, dialogs and messages that several pages use.
import { button, fill, h } from "../dom.js";

export function field(label, control) {
  control.setAttribute("aria-label", label); // Or a list's choices would count as part of its name.
  return h("label.field", h("span", label), control);
}

export function select(name, choices) {
  return h(
    "select",
    { name },
    choices.map((choice) => h("option", choice)),
  );
}

export function problem(message) {
  return h("p.problem", { role: "alert" }, message);
}

/** Run an action, and show in `place` why it failed, if it does. */
export async function attempt(place, action) {
  fill(place);
  try {
    await action();
  } catch (error) {
    fill(place, error.name !== "AbortError" && problem(error.message));
  }
}

/** Resolve to whether the user agreed. */
export function ask(title, content, action, kind = "primary") {
  const cancel = button("Cancel", () => dialog.close());
  const buttons = h("div.actions", cancel, h("button", { class: kind, value: "yes" }, action));
  const dialog = h(
    "dialog.card",
    { "aria-label": title },
    h("form", { method: "dialog" }, h("h2", title), content, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/** Replace what an element shows, unless it looks the same. The focus stays on its control. */
export function refill(element, ...children) {
  const next = h("div", children);
  if (next.innerHTML === element.innerHTML) return;
  const nameOf = (control) => control.getAttribute("aria-label") ?? control.textContent;
  const focused = element.contains(document.activeElement) && nameOf(document.activeElement);
  fill(element, [...next.childNodes]);
  [...element.querySelectorAll("a, button")]
    .find((control) => nameOf(control) === focused)
    ?.focus();
}

export async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Browsers hide that API from plain HTTP on another machine, which is how a Jetson is reached.
  const oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", oncopy);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", oncopy);
  if (!copied) throw new Error("The browser refused to copy. Select the text below instead.");
}
