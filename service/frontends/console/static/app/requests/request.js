// Tries a request, and shows it as curl or Python.
import { button, fill, h } from "../../dom.js";
import { call, inferenceNeedsKey, modelPath, read } from "../api.js";
import { refill } from "../refill.js";
import { attempt, copy, field, working } from "../widgets.js";
import { answerView } from "./answer.js";
import { imageEditor, tensorEditor, textEditor } from "./editors.js";
import { generate } from "./inputs.js";
import { inferPath } from "./snippets.js";

const LIVE = "live";
/** What has been typed or chosen for each model. It outlasts a visit to another version or page. */
const drafts = new Map();

/**
 * It goes to the live version, as callers' requests do, unless the page was opened at another one.
 * `update(model)` tells it of the model's record.
 */
export function requestView(name, linked, signal) {
  const destination = h("select", { oninput: () => choose(destination.value) });
  const [fields, problems, snippet, staleness] = [h("div"), h("div"), h("div"), h("div")];
  const answer = h("div.answer", { role: "status" });
  if (!drafts.has(name))
    drafts.set(name, { text: textEditor(), image: imageEditor(), rows: new Map() });
  const draft = drafts.get(name);
  const needsKey = inferenceNeedsKey();
  let [model, chosen, sending] = [null, null, null];
  // What the fields are for, and a promise of their editor.
  let [editing, editor] = [null, null];
  const target = () => ({ name, version: chosen === LIVE ? null : (chosen ?? linked) });

  function update(latest) {
    model = latest;
    const { versions, default_version: live } = model;
    chosen ??= firstChoice(model, linked);
    const number = chosen === LIVE ? live : Number(chosen ?? linked);
    const ready = versions.filter(({ state }) => state === "ready");
    const numbers = new Set(ready.map(({ version }) => version).reverse());
    if (chosen !== LIVE) numbers.add(number);
    const choice = (value, text) => h("option", { value, "data-key": value }, text);
    refill(
      destination,
      choice(LIVE, `The live version (now ${live ?? "none"})`),
      [...numbers].map((each) =>
        choice(each, `Version ${each}${each === live ? "" : ", which is not live"}`),
      ),
    );
    destination.value = chosen ?? linked;
    const record = ready.find(({ version }) => version === number);
    actions.disabled = !record;
    if (!record) {
      editing = null;
      const state = versions.find(({ version }) => version === number)?.state ?? "deleted";
      const why = number
        ? `Version ${number} is not ready: it is ${state}.`
        : "No version is live.";
      fill(fields, h("p.muted", why));
    } else if (editing !== interfaceOf(record)) edit(record);
  }

  function choose(value) {
    chosen = value;
    if (model) update(model);
  }

  function edit(record) {
    editing = interfaceOf(record);
    const mine = (editor = editorFor(record));
    attempt(problems, async () => {
      const { render } = await mine.catch((error) => {
        if (mine === editor) editing = null; // So the next update tries again.
        throw error;
      });
      if (mine === editor && editing && !signal.aborted) showFields(render);
    });
  }

  async function editorFor({ version, adapter, verdict }) {
    if (adapter) return draft[adapter];
    const path = modelPath(name, version, "v2");
    const [{ inputs }, config, report] = await Promise.all([
      read(path, { signal }),
      read(`${path}/config`, { signal }),
      verdict && read(`${modelPath(name, version)}/report`, { signal }),
    ]);
    const optional = config.input.filter((each) => each.optional).map((each) => each.name);
    const served = inputs.map((each) => ({ ...each, optional: optional.includes(each.name) }));
    return tensorEditor(generate(served, report), draft.rows);
  }

  function showFields(render) {
    const focused = document.activeElement;
    fill(fields, render());
    if (fields.contains(focused)) focused.focus({ preventScroll: true });
  }

  async function send() {
    sending?.abort();
    const mine = (sending = new AbortController());
    fill(staleness);
    const waiting = working(
      "Waiting for the answer",
      button("Cancel", () => mine.abort(), "quiet"),
    );
    mine.signal.addEventListener("abort", () => waiting.remove());
    fill(answer, waiting);
    try {
      const request = (await editor).read();
      const options = {
        method: "POST",
        body: request.body(),
        headers: { "Content-Type": request.type },
        signal: mine.signal,
      };
      const began = performance.now();
      const text = await (await call(inferPath(target()), options)).text();
      fill(
        answer,
        answerView(text, performance.now() - began, request.type !== "application/json"),
      );
    } finally {
      waiting.remove();
      if (!answer.firstChild) fill(staleness);
    }
  }

  function edited() {
    fill(problems);
    fill(snippet);
    fill(
      staleness,
      answer.firstChild && h("p.caution", "The request has changed since this answer."),
    );
  }

  const copyAs = (language) =>
    button(`Copy as ${language}`, () =>
      attempt(problems, async () => {
        fill(snippet);
        const text = (await editor).read()[language](target(), await needsKey);
        const note = h("p.muted", { role: "status" });
        fill(snippet, note, h("pre", { tabindex: 0 }, text));
        await copy(text);
        fill(note, `Copied as ${language}.`);
      }),
    );
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(problems, send);
  };
  const actions = h(
    "fieldset.actions",
    h("button.primary", "Send"),
    copyAs("curl"),
    copyAs("Python"),
  );
  const form = h(
    "form.card",
    { onsubmit, oninput: edited },
    h("h3", "Request"),
    field("Answered by", destination),
    fields,
    actions,
    problems,
    snippet,
  );
  const answers = h(
    "section.card",
    { "aria-label": "Answer" },
    h("h3", "Answer"),
    staleness,
    answer,
  );
  function sendToLive() {
    choose(LIVE);
    edited();
  }
  return { element: h("div.request", form, answers), update, sendToLive };
}

/** Differs whenever the inputs may, as after a load from the model repository. */
function interfaceOf({ version, created, adapter }) {
  return `${version} ${created} ${adapter}`;
}

/** Null while the linked version is not ready, since it may yet become the live one. */
function firstChoice({ versions, default_version: live, pinned_version: pinned }, linked) {
  const opened = versions.find(({ version }) => `${version}` === linked);
  if (!opened || opened.version === live) return LIVE;
  const takesOver = !pinned && !opened.held && opened.version > live;
  return opened.state === "ready" && !takesOver ? linked : null;
}
