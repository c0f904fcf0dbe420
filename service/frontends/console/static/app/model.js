// A model's page: its versions and what can be done with them, and one version in full.
import { badge, button, fill, h, table, tableRow } from "../dom.js";
import { count } from "../format.js";
import { call, modelPath } from "./api.js";
import { stateBadge, TRAFFIC, trafficCells, watch } from "./listing.js";
import { versionView } from "./version.js";
import { ask, attempt, refill } from "./widgets.js";

const AWAITING_LOAD = ["unloaded", "quarantined", "failed"];

/** With no version `wanted`, it shows the default one, or else the newest. */
export function modelPage(name, wanted, signal) {
  const [controls, outages, problems, holds, list, detail] = [
    h("div.actions"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
  ];
  let view = null;

  const refresh = watch(modelPath(name), outages, signal, (model, statistics) => {
    const numbered = (number) => model.versions.find(({ version }) => version === number);
    const current = numbered(wanted) ?? numbered(model.default_version) ?? model.versions.at(-1);
    const row = (record) => {
      const traffic = statistics.filter(
        (each) => each.name === name && Number(each.version) === record.version,
      );
      const cells = [
        ...describe(model, record),
        ...trafficCells(traffic),
        versionActions(model, record),
      ];
      return tableRow(cells, { "aria-current": record === current && "true" });
    };
    const headings = [
      "Version",
      "State",
      "Backend",
      "Options",
      "Created",
      ...TRAFFIC,
      h("span.unseen", "Actions"),
    ];
    refill(list, h("div.card.versions", table(headings, model.versions.map(row).reverse())));
    const isNews = (record) => record === current || record.version > (model.default_version ?? 0);
    const held = model.versions.filter((record) => record.held && isNews(record));
    refill(holds, held.reverse().map(hold));
    refill(controls, modelActions(model));
    if (view?.shows(current)) return;
    view?.close();
    view = versionView(current, refresh);
    fill(detail, view.element);
  });
  signal.addEventListener("abort", () => view?.close());

  function pin(version) {
    const body = JSON.stringify({ default_version: version });
    attempt(problems, async () => {
      await call(modelPath(name), {
        method: "PATCH",
        body,
        headers: { "Content-Type": "application/json" },
      });
      await refresh();
    });
  }

  function load() {
    attempt(problems, async () => {
      await call(`${modelPath(name, null, "v2/repository")}/load`, { method: "POST" });
      await refresh();
    });
  }

  async function remove(what, consequence, version, isLast) {
    if (
      !(await ask(
        `Delete ${what}?`,
        h("p", `${consequence} This cannot be undone.`),
        "Delete",
        "danger",
      ))
    )
      return;
    attempt(problems, async () => {
      await call(modelPath(name, version), { method: "DELETE" });
      if (isLast) location.hash = "#/models";
      else await refresh();
    });
  }

  function hold({ version, state, held }) {
    return h(
      "div.hold",
      { role: "status" },
      h("p", h("strong", `Version ${version} is held. `), held),
      state === "ready" && button(`Make version ${version} live`, () => pin(version)),
    );
  }

  function modelActions({ versions, pinned_version, read_only }) {
    const removeAll = () =>
      remove(name, `It has ${count(versions.length, "version")}.`, null, true);
    return [
      versions.some(({ state }) => AWAITING_LOAD.includes(state)) && button("Load again", load),
      pinned_version && button("Follow the newest version", () => pin(null)),
      read_only ? h("span.muted", "From the model repository") : button("Delete model", removeAll),
    ];
  }

  function versionActions({ versions, default_version, read_only }, { version, state, held }) {
    const action = (verb, label, onclick) =>
      h("button.quiet", { "aria-label": `${label} version ${version}`, onclick }, verb);
    const isDefault = version === default_version;
    const [verb, label] =
      version < default_version && !held ? ["Roll back", "Roll back to"] : ["Promote", "Promote"];
    const consequence = isDefault
      ? "It is the default version."
      : "Requests that name it will fail.";
    const removeOne = () =>
      remove(`version ${version} of ${name}`, consequence, version, versions.length === 1);
    return h(
      "div.actions",
      state === "ready" && !isDefault && action(verb, label, () => pin(version)),
      !read_only && action("Delete", "Delete", removeOne),
    );
  }

  const title = h("div.title", h("h1", name), controls);
  return h("div.page", title, outages, problems, holds, list, detail);
}

function describe({ name, default_version, pinned_version }, record) {
  const { version, backend, options, created } = record;
  const role =
    version === default_version &&
    badge(pinned_version === version ? "default, pinned" : "default", "default");
  const given = Object.entries(options).map(
    ([key, value]) => `${key}=${key === "profiles" ? "…" : value}`,
  );
  return [
    [h("a", { href: `#/models/${name}/${version}` }, `Version ${version}`), " ", role],
    stateBadge(record),
    backend ?? h("span.muted", "–"),
    given.length ? h("code", given.join(" ")) : h("span.muted", "defaults"),
    new Date(created).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
  ];
}
