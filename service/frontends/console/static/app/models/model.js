// A model's page: its versions and what can be done with them, one version in full, and a request.
import { badge, fill, h } from "../../dom.js";
import { call, modelPath, read, readIfThere } from "../api.js";
import { refill } from "../refill.js";
import { requestView } from "../requests/request.js";
import { alone, attempt, notice, tabs, working } from "../widgets.js";
import { agreesToDelete } from "./deleting.js";
import { versionView } from "./version.js";
import { modelActions, modelNotices, versionList } from "./versions.js";
import { watch } from "./watching.js";

const ASKING = "Asking the server";

/** `linked` is the version in the address. With none, it starts at the live one, or the newest. */
export function modelPage(name, linked, signal) {
  const [marks, controls, outages, status] = [
    h("span"),
    h("div.actions"),
    h("div"),
    h("div.status"),
  ];
  const [notices, list, report] = [h("div.stack"), h("div.versions"), h("div")];
  const request = requestView(name, linked, signal);
  const panels = tabs([
    ["Report", report],
    ["Try a request", request.element],
  ]);
  const act = { pin, load, remove };
  // What others deploy never takes away the version that is being read.
  let [number, view, standing] = [linked, null, null];
  panels.hidden = true;

  const refresh = watch(modelPath(name), outages, signal, (model, usage) => {
    const numbered = (wanted) =>
      model?.versions.find(({ version }) => `${version}` === `${wanted}`);
    const shown =
      numbered(number) ??
      (linked ? null : (numbered(model?.default_version) ?? model?.versions.at(-1)));
    number = shown?.version ?? number;
    // An action's error is about the model as it was.
    if (standing !== standingOf(model) && !managing.disabled) fill(status);
    standing = standingOf(model);
    refill(marks, model?.read_only && badge("repository"));
    refill(controls, model && modelActions(model, act));
    refill(notices, !shown && missing(model), model && modelNotices(model, shown, act));
    refill(list, model && versionList(model, usage, shown, act));
    panels.hidden = !shown;
    if (!shown) return;
    request.update(model);
    if (view?.shows(shown)) return;
    view?.close();
    view = versionView(shown, refresh);
    fill(report, view.element);
  });
  signal.addEventListener("abort", () => view?.close());

  function missing(model) {
    const [what, href, way] = model
      ? [`${name} has no version ${linked}.`, `#/models/${name}`, "Show the model"]
      : [`There is no model ${name}.`, "#/models", "Show all models"];
    return notice([h("strong", what), " It may have been deleted. ", h("a", { href }, way)]);
  }

  function showLive() {
    [linked, number] = [undefined, undefined];
    request.sendToLive();
    if (!signal.aborted) history.replaceState(null, "", `#/models/${name}`);
  }

  /** One at a time. It says why it failed, if it does. */
  function perform(action) {
    const catchUp = () => signal.aborted || during(ASKING, refresh());
    alone(managing, () => attempt(status, () => action().finally(catchUp)));
  }

  /** Show what the page waits for, since a server may be frozen. */
  function during(activity, promise) {
    fill(status, working(activity));
    return promise.finally(() => fill(status));
  }

  function pin(version) {
    const body = JSON.stringify({ default_version: version });
    const options = { method: "PATCH", body, headers: { "Content-Type": "application/json" } };
    const activity = version ? `Making version ${version} live` : "Ending the pin";
    perform(() => during(activity, call(modelPath(name), options)).then(showLive));
  }

  function load() {
    const path = `${modelPath(name, null, "v2/repository")}/load`;
    perform(() => during("Loading the model", call(path, { method: "POST" })));
  }

  function remove(version) {
    perform(async () => {
      if (!(await agreesToDelete(name, version, () => during(ASKING, read("api/v1/models")))))
        return;
      await during("Deleting", call(modelPath(name, version), { method: "DELETE" }));
      if (version === number) showLive();
      const left = await during(ASKING, readIfThere(modelPath(name)));
      if (!left && !signal.aborted) location.hash = "#/models";
    });
  }

  const title = h("div.title", h("div.named", h("h1", name), marks), controls);
  const managing = h("fieldset.page", title, outages, status, notices, list);
  return h("div.page", managing, panels);
}

function standingOf(model) {
  const states = model?.versions.map(({ version, state }) => [version, state]);
  return JSON.stringify([model?.default_version, model?.pinned_version, model?.refused, states]);
}
