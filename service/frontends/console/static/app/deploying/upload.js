// The first page: choose files and options, then check or deploy.
import { badge, button, fill, h } from "../../dom.js";
import { reportView } from "../../report/view.js";
import { modelPath, readIfThere } from "../api.js";
import { alone, attempt, field, notice } from "../widgets.js";
import { agreesToAdd, isNew, lateArrival } from "./existing.js";
import { Files } from "./files.js";
import { Options } from "./options.js";
import { baseName } from "./parts.js";
import { Sending } from "./sending.js";

const NAME = "[A-Za-z0-9][A-Za-z0-9._\\-]{0,127}";

export function uploadPage(system, declaredOptions) {
  const [files, options] = [new Files(filesChanged), new Options(system, declaredOptions, edited)];
  const name = h("input", {
    required: true,
    pattern: NAME,
    spellcheck: "false",
    title: "Letters, digits, . _ and -",
    oninput: () => (isNameTyped = Boolean(name.value)),
  });
  const check = h("button.primary", "Check");
  const deploy = button("Deploy", () => name.reportValidity() && run(deployModel));
  const [hint, status, staleness, result] = [h("span.muted"), h("div.status"), h("div"), h("div")];
  const staleBadge = badge("stale", "warning");
  let [isNameTyped, checkedState, latest] = [false, null, null];

  function filesChanged() {
    if (!isNameTyped) name.value = files.model ? nameFor(files.model.path, files.folder) : "";
    options.ranges.forgetOffers();
    showReport(null);
    edited();
  }

  function edited() {
    const target = options.target.value;
    const buildable = target === "auto" || system.targets.buildable.includes(target);
    check.disabled = !files.model;
    deploy.disabled = !files.model || !buildable;
    fill(hint, !buildable && `This server can check for ${target}, but not build for it.`);
    fill(status);
    markStale(checkedState !== null && checkedState !== options.state);
  }

  function showReport(report) {
    checkedState = report && options.state;
    fill(result, report && reportView(report, files.model.path));
    markStale(false);
  }

  function markStale(isStale) {
    const again = button("Check again", () => run(checkModel));
    fill(staleness, isStale && notice("The options have changed since this check.", again));
    result.classList.toggle("stale", isStale);
    if (isStale) result.querySelector(".headline .badge").after(staleBadge);
    else staleBadge.remove();
  }

  /** One at a time, and with the form locked, so that the result is that of what the form shows. */
  function run(action) {
    alone(controls, async () => {
      files.refuse("An upload is under way. Wait for it, or cancel it.");
      await files.sorted;
      const sending = (latest = new Sending(files, system.limits.upload_bytes));
      await attempt(status, () => {
        if (!files.model) throw new Error("Choose the model first.");
        fill(status, sending.element);
        return action(sending);
      });
      sending.element.remove();
      files.refuse(null);
    });
  }

  async function allOptions(sending) {
    const given = options.given();
    if (options.ranges.lackDefaults()) {
      const { precision, keep_fp32, min_agreement, ...quick } = given; // Those run the model.
      options.ranges.learn(await sending.check(quick, "Finding the model's default ranges"));
    }
    const dim = options.ranges.given();
    return dim.length ? { ...given, dim } : given;
  }

  async function checkModel(sending) {
    showReport(null);
    const given = await allOptions(sending);
    const report = await sending.check(given, "Checking the model");
    options.ranges.learn(report, given.dim);
    showReport(report);
  }

  async function deployModel(sending) {
    const [given, path] = [await allOptions(sending), modelPath(name.value)];
    let existing;
    const readModel = async () => (existing = await readIfThere(path, { signal: sending.signal }));
    if (!(await agreesToAdd(name.value, readModel, given))) return;
    // The browser may have sent the last bytes just before it was told to stop.
    sending.signal.addEventListener("abort", async () => {
      const late = await lateArrival(path, existing, () => latest === sending);
      if (late)
        fill(status, notice(["The cancel may have come too late. ", linkTo(late), " was added."]));
    });
    const record = await sending.store(path, given);
    if (!isNew(record, existing))
      return fill(
        status,
        notice([linkTo(record), " has these files and options already, so none was added."]),
      );
    isNameTyped = false;
    options.clear();
    await files.clear();
    if (page.isConnected) location.hash = addressOf(record);
    else fill(status, notice([linkTo(record), " was added."]));
  }

  const onsubmit = (event) => {
    event.preventDefault();
    run(checkModel);
  };
  const row = h("div.fields", options.main, field("Name", name), h("div.actions", check, deploy));
  const settings = h("div.settings", row, h("div.below", options.more, hint));
  const controls = h("fieldset.upload.card", files.element, settings);
  const page = h(
    "div.page",
    h("h1.unseen", "Check or deploy a model"),
    h("form", { novalidate: true, onsubmit }, controls),
    status,
    staleness,
    result,
    introduction(),
  );
  edited();
  return page;
}

function addressOf({ name, version }) {
  return `#/models/${name}/${version}`;
}

function linkTo(record) {
  return h("a", { href: addressOf(record) }, `Version ${record.version} of ${record.name}`);
}

/** Exporters call every file model.onnx, so its folder says more. */
function nameFor(path, folder) {
  const stem = baseName(path).replace(/\.onnx$/i, "");
  const words = folder && /^model(_|$)/.test(stem) ? stem.replace("model", () => folder) : stem;
  return (
    words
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
