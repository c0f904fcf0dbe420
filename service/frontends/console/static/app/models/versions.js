// The list of a model's versions, and the notices above it. `act` has what their buttons do.
import { badge, button, h } from "../../dom.js";
import { notice, problem } from "../widgets.js";
import { backendOf, listing, reason, stateBadge, USAGE, usageCells } from "./listing.js";
import { agreementLine } from "./verification.js";

const AWAITING_LOAD = ["unloaded", "quarantined", "failed"];

export function modelActions({ versions, pinned_version, read_only }, act) {
  const mayLoad = read_only || versions.some(({ state }) => AWAITING_LOAD.includes(state));
  return [
    mayLoad && button("Load again", act.load),
    pinned_version && button("Follow the newest version", () => act.pin(null)),
    !read_only && button("Delete model", () => act.remove(null)),
  ];
}

/** Why what answers may not be what one expects. `shown` is the record that the page shows. */
export function modelNotices(model, shown, act) {
  const { versions, default_version: live, pinned_version: pinned, refused, error } = model;
  const isNewer = ({ version }) => version > (live ?? 0);
  const held = versions.filter((record) => record.held && (record === shown || isNewer(record)));
  const waiting = versions.findLast(
    (each) => isNewer(each) && each.state === "ready" && !each.held,
  );
  const hold = ({ version, state, held, accuracy }) =>
    notice(
      [
        h("strong", `Version ${version} is held. `),
        held,
        accuracy.map((each) => h("div", agreementLine(each))),
      ],
      state === "ready" && button(`Make version ${version} live`, () => act.pin(version)),
    );
  return [
    error && problem(error),
    refused && problem(`The last load from the model repository was refused. ${refused}`),
    pinned &&
      waiting &&
      notice(`Version ${pinned} is pinned, so version ${waiting.version} does not take over.`),
    held.reverse().map(hold),
  ];
}

export function versionList(model, usage, shown, act) {
  const entries = usage.versions.filter(({ name }) => name === model.name);
  const row = (record) => ({
    key: record.version,
    isCurrent: record === shown,
    cells: [
      ...describe(model, record),
      ...usageCells(
        [record],
        entries.filter(({ version }) => version === String(record.version)),
      ),
      versionActions(model, record, act),
    ],
  });
  const headings = [
    "Version",
    "State",
    "Backend",
    "Options",
    "Created",
    ...USAGE,
    h("span.unseen", "Actions"),
  ];
  return listing(headings, model.versions.map(row).reverse());
}

function describe({ name, default_version, pinned_version }, record) {
  const { version, options, created, error } = record;
  const roles = [
    version === default_version && "live",
    version === pinned_version && "pinned",
  ].filter(Boolean);
  const given = Object.entries(options).map(
    ([key, value]) => `${key}=${key === "profiles" ? "…" : value}`,
  );
  return [
    [
      h("a", { href: `#/models/${name}/${version}` }, `Version ${version}`),
      roles.length > 0 && [" ", badge(roles.join(", "), "live")],
    ],
    [stateBadge(record), reason(error)],
    backendOf(record),
    given.length ? h("code", given.join(" ")) : h("span.muted", "defaults"),
    new Date(created).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
  ];
}

function versionActions({ default_version, read_only }, { version, state, held }, act) {
  const action = (verb, label, onclick) =>
    h("button.quiet", { "aria-label": `${label} version ${version}`, onclick }, verb);
  const [verb, label] =
    version < default_version && !held ? ["Roll back", "Roll back to"] : ["Promote", "Promote"];
  return h(
    "div.actions",
    state === "ready" && version !== default_version && action(verb, label, () => act.pin(version)),
    !read_only && action("Delete", "Delete", () => act.remove(version)),
  );
}
