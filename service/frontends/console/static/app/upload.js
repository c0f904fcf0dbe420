// The first page: choose files and options, then check or deploy.
import { button, fill, h } from "../dom.js";
import { bytes } from "../format.js";
import { reportView } from "../report/view.js";
import { modelPath, upload } from "./api.js";
import { Files } from "./files.js";
import { Options } from "./options.js";
import { attempt, field } from "./widgets.js";

const NAME = "[A-Za-z0-9][A-Za-z0-9._\\-]{0,127}";

export function uploadPage(system, declaredOptions) {
  const [files, options] = [new Files(filesChanged), new Options(system, declaredOptions)];
  const name = h("input", {
    required: true,
    pattern: NAME,
    spellcheck: "false",
    title: "Letters, digits, . _ and -",
  });
  const check = h("button.primary", "Check");
  const deploy = button("Deploy", () => name.reportValidity() && attempt(status, deployModel));
  const [hint, status, result] = [h("span.muted"), h("div.status"), h("div")];
  let [sending, lastModel] = [null, undefined];

  function filesChanged() {
    sending?.abort();
    if (files.model?.path !== lastModel) options.forgetRanges();
    if (files.model && files.model.path !== lastModel) name.value = nameFor(files.model.path);
    lastModel = files.model?.path;
    fill(result);
    fill(status);
    refresh();
  }

  function refresh() {
    const target = options.target.value;
    const buildable = target === "auto" || system.targets.buildable.includes(target);
    check.disabled = !files.model;
    deploy.disabled = !files.model || !buildable;
    fill(hint, !buildable && `This server can check for ${target}, but not build for it.`);
  }

  async function send(method, path, activity) {
    const most = system.limits.upload_bytes;
    if (files.size > most)
      throw new Error(
        `The files take ${bytes(files.size)}, but --max-upload allows ${bytes(most)}.`,
      );
    sending?.abort();
    const { signal } = (sending = new AbortController());
    const [bar, text] = [h("progress", { "aria-label": "Upload" }), h("span", "Uploading")];
    const onProgress = (sent, total) => {
      fill(text, sent < total ? `Uploading ${bytes(sent)} of ${bytes(total)}` : activity);
      if (sent < total) bar.value = sent / total;
      else bar.removeAttribute("value");
    };
    const shown = h(
      "div.working",
      { role: "status" },
      bar,
      text,
      button("Cancel", () => sending.abort(), "quiet"),
    );
    fill(status, shown);
    const form = files.form();
    form.append("options", JSON.stringify(options.given()));
    return upload(method, path, form, onProgress, signal).finally(() => shown.remove());
  }

  async function checkModel() {
    fill(result);
    const report = await send("POST", "api/v1/check", "Checking the model");
    options.suggest(report);
    fill(result, reportView(report, files.model.path));
  }

  async function deployModel() {
    const record = await send("PUT", modelPath(name.value), "Storing the model");
    location.hash = `#/models/${record.name}/${record.version}`;
  }

  const onsubmit = (event) => {
    event.preventDefault();
    attempt(status, checkModel);
  };
  const row = h("div.fields", options.main, field("Name", name), h("div.actions", check, deploy));
  const settings = h("div.settings", row, h("div.below", options.more, hint));
  refresh();
  const form = h(
    "form.upload.card",
    { novalidate: true, onsubmit, onchange: refresh },
    files.element,
    settings,
  );
  return h(
    "div.page",
    h("h1.unseen", "Check or deploy a model"),
    form,
    status,
    result,
    introduction(),
  );
}

function nameFor(path) {
  const stem = path
    .split("/")
    .at(-1)
    .replace(/\.onnx$/i, "");
  return (
    stem
      .replace(/[^\w.-]+/g, "-")
      .replace(/^[^a-z\d]+/i, "")
      .slice(0, 128) || "model"
  );
}

function introduction() {
  const step = (title, text) => h("div", h("h2", title), h("p.muted", text));
  return h(
    "div.introduction",
    step(
      "Check",
      "See what a target makes of the model: each blocker with its fix, and where each node runs. Nothing is stored.",
    ),
    step("Deploy", "Build it, verify it against the reference, and serve it as a new version."),
    step("Call", "Try a request from the model's page, then copy it as curl or Python."),
  );
}
