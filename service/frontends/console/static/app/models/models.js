// The list of models.
import { badge, h } from "../../dom.js";
import { bytes, groupBy } from "../../format.js";
import { refill } from "../refill.js";
import { problem } from "../widgets.js";
import { backendOf, listing, reason, stateBadge, USAGE, usageCells } from "./listing.js";
import { watch } from "./watching.js";

const HEADINGS = ["Model", "Live", "Newest", "Backend", ...USAGE];

export function modelsPage(signal) {
  const [budgets, outages, list] = [h("div.budgets"), h("div"), h("div.stack")];
  watch("api/v1/models", outages, signal, ({ models, refused = {} }, usage) => {
    const entries = groupBy(usage.versions, ({ name }) => name);
    const rows = models.map((model) => row(model, entries.get(model.name) ?? []));
    const refusal = ([name, why]) => problem(`${name} cannot be served. ${why}`);
    refill(budgets, usage.memory.map(budget));
    refill(
      list,
      rows.length ? listing(HEADINGS, rows) : empty(),
      Object.entries(refused).map(refusal),
    );
  });
  return h("div.page", h("div.title", h("h1", "Models"), budgets), outages, list);
}

function empty() {
  return h("p.card.empty", "There are no models yet. ", h("a", { href: "#/" }, "Deploy one"), ".");
}

function budget({ device, budget_bytes: max, used_bytes }) {
  const value = Object.values(used_bytes).reduce((sum, size) => sum + size, 0);
  const title = Object.entries(used_bytes)
    .map(([use, size]) => `${use}: ${bytes(size)}`)
    .join(", ");
  const label = device === "gpu" ? "GPU memory budget" : "Memory budget";
  return h(
    "p.muted",
    { title },
    `${label}: ${bytes(value)} of ${bytes(max)} used`,
    h("meter", { "aria-label": label, value, max }),
  );
}

function row(model, entries) {
  const { name, versions, default_version, pinned_version, read_only, refused, error } = model;
  const live = versions.find(({ version }) => version === default_version);
  const pinned = versions.find(({ version }) => version === pinned_version);
  const newest = versions.at(-1);
  const held = versions.findLast(({ version, held }) => held && version > (default_version ?? 0));
  const marks = [read_only && badge("repository"), refused && badge("reload refused", "failed")];
  const cells = [
    [
      h("a", { href: `#/models/${name}` }, h("strong", name)),
      marks.map((mark) => mark && [" ", mark]),
      reason(refused),
    ],
    [
      h("span.narrow.muted", "Live: "),
      live ? `Version ${live.version}` : h("span.bad", "None"),
      pinned_version && [
        " ",
        badge(live?.version === pinned_version ? "pinned" : `${pinned_version} is pinned`, "live"),
      ],
      reason(error ?? (pinned !== newest && pinned?.error)),
    ],
    [
      h("span.narrow.muted", "Newest: "),
      `Version ${newest.version} `,
      stateBadge(newest),
      reason(newest.error ?? newest.held ?? newest.warning),
      held &&
        held !== newest && [
          h("div", `Version ${held.version} `, stateBadge(held)),
          reason(held.held),
        ],
    ],
    backendOf(live),
    ...usageCells(versions, entries),
  ];
  return { key: name, cells };
}
