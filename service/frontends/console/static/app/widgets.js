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
    choices.map((choice) => Object.assign(h("option", choice || "none"), { value: choice })),
  );
}

export function problem(message) {
  return h("p.problem", { role: "alert" }, message);
}

/** Something to know before going on, with what can be done about it. */
export function notice(text, ...actions) {
  return h("div.notice", { role: "status" }, h("p", text), actions);
}

export function working(activity, ...actions) {
  const bar = h("progress", { "aria-label": activity });
  return h("div.working", { role: "status" }, bar, h("span", activity), actions);
}

/** Run an action, and show in `place` why it failed, if it does. */
export async function attempt(place, action) {
  fill(place);
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") fill(place, problem(error.message));
  }
}

/** Run an action with a fieldset disabled, unless another is running. The focus comes back. */
export async function alone(fieldset, action) {
  if (fieldset.disabled) return;
  const focused = document.activeElement;
  fieldset.disabled = true;
  await action().finally(() => (fieldset.disabled = false));
  if (document.activeElement === document.body) focused.focus({ preventScroll: true });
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

/**
 * Like `ask`, about what others may change meanwhile. `readQuestion()` gives it as `{text, about}`,
 * and it is asked again until the user has agreed to what holds now. Null needs no asking.
 */
export async function askAsItIsNow(title, readQuestion, action, kind) {
  for (let agreed = null; ;) {
    const question = await readQuestion();
    if (!question || JSON.stringify(question) === agreed) return true;
    const content = [
      agreed && h("p", h("strong", "The model has changed meanwhile.")),
      h("p", question.text),
    ];
    if (!(await ask(title, content, action, kind))) return false;
    agreed = JSON.stringify(question);
  }
}

/** `panels` has a title and an element for each tab. They stay on the page, and so keep their state. */
export function tabs(panels) {
  const shown = panels.map(([, panel]) => h("div", { role: "tabpanel" }, panel));
  const choose = (chosen) => {
    for (const [index, tab] of buttons.entries()) {
      tab.setAttribute("aria-selected", index === chosen);
      shown[index].hidden = index !== chosen;
    }
  };
  const buttons = panels.map(([title], index) =>
    h("button", { role: "tab", onclick: () => choose(index) }, title),
  );
  const onkeydown = ({ key, target }) => {
    const next = { ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling }[key];
    next?.focus();
    next?.click();
  };
  choose(0);
  return h("div", h("div.tabs", { role: "tablist", onkeydown }, buttons), shown);
}

export async function copy(text) {
  try {
    return await navigator.clipboard.writeText(text);
  } catch {
    // Browsers hide that API from plain HTTP on another machine, which is how a Jetson is reached.
  }
  const oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", oncopy);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", oncopy);
  if (!copied) throw new Error("The browser refused to copy. Select the text below instead.");
}

/** An error about what was typed in a control, which is brought into sight. */
export function mistake(control, message) {
  control.closest("details")?.setAttribute("open", "");
  setTimeout(() => control.focus()); // By then its form is no longer disabled.
  return new Error(message);
}
