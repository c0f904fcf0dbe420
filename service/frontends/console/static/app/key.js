// The key, which is kept for this tab only and asked for when the server wants one.
import { h } from "../dom.js";
import { ask, field, problem } from "./widgets.js";

const STORED = "tensorgate-key";
const forget = document.getElementById("forget-key");
let asking = null;

forget.hidden = !storedKey();
forget.addEventListener("click", () => {
  sessionStorage.removeItem(STORED);
  location.reload();
});

export function storedKey() {
  return sessionStorage.getItem(STORED);
}

/** Resolve to whether there is a key to try in place of `refused`. Callers share one dialog. */
export async function replaceKey(refused) {
  if (storedKey() !== refused) return true;
  asking ??= prompt(refused).finally(() => (asking = null));
  return asking;
}

async function prompt(refused) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "off",
  });
  const content = [
    refused && problem("The server refused that key."),
    h(
      "p",
      "Enter the value of ",
      h("code", "TENSORGATE_ADMIN_KEY"),
      ". It is kept until this tab closes.",
    ),
    field("Key", input),
  ];
  if (!(await ask("This server needs a key", content, "Continue"))) return false;
  sessionStorage.setItem(STORED, input.value.trim());
  forget.hidden = false;
  return true;
}
