// The sections of a report that list no findings.
import { badge, h, someOf } from "../dom.js";
import { count, firstOf, gist, groupBy, percent, shape, tensorType } from "../format.js";
import { stageTitle } from "../graph/labels.js";

export function section(title, { amount, open = true }, ...content) {
  const summary = h("summary", h("h3", title), amount && h("span.muted", amount));
  return h("details.section.card", { open, "aria-label": title }, summary, content);
}

export function placementSection({ placement }, { drawn }, link) {
  if (placement.policy === "gpu" || !Object.keys(placement.nodes).length) return null;
  const onGpu = drawn.filter(({ place }) => place?.device === "gpu");
  const groups = [...groupBy(onGpu, ({ place }) => gist(place.reason)).values()];
  const reason = (nodes) =>
    h(
      "div.remark",
      h("p.about", h("strong", `${count(nodes.length, "node")} on the GPU`)),
      h("p", firstOf(nodes.map(({ place }) => place.reason))),
      h(
        "div.nodes",
        someOf(
          nodes.map(({ name }) => name),
          1,
          link,
        ),
      ),
    );
  const summary =
    `${placement.confirmed ? "Confirmed by a build" : "Predicted"} for ${placement.policy}: ` +
    `${percent(placement.dla_work_share)} of the work on the DLA, in ${count(placement.dla_subgraphs, "subgraph")}.`;
  return section(
    "Placement",
    {},
    h("p", summary),
    someOf(
      groups.sort((a, b) => b.length - a.length),
      3,
      reason,
    ),
  );
}

/** Whether there is more to say than that the whole model runs where it was meant to. */
export function hasStages({ stages }) {
  return stages.length > 1 || Boolean(stages[0]?.reason);
}

/** A report's stages have their nodes, and a record's do not. */
export function stagesSection(title, stages, link) {
  const stage = ([index, { backend, device, work_share, reason, nodes }]) =>
    h(
      "div.remark",
      h(
        "p.about",
        h("strong", stageTitle(index, backend)),
        badge(device.toUpperCase(), device),
        h("span.muted", nodes && `${count(nodes.length, "node")}, `, shareOfWork(work_share)),
      ),
      reason && h("p", reason),
      nodes && h("div.nodes", someOf(nodes, 1, link)),
    );
  return section(title, { amount: stages.length }, someOf([...stages.entries()], 4, stage));
}

/** Every stage does something, though its share may have been rounded to 0. */
function shareOfWork(share) {
  return `${percent(share || Number.MIN_VALUE)} of the work`;
}

export function interfaceSection({ inputs, outputs, profiles, batching }) {
  const port = (role, profilesOfRole) => (each) =>
    h(
      "li",
      h("span.muted", role),
      h("code", each.name),
      h("code.muted", tensorType(each), each.optional && ", optional"),
      profilesOfRole.map(
        (profile) => Object.hasOwn(profile, each.name) && range(each, profile[each.name]),
      ),
    );
  const ports = h(
    "ul.tensors",
    someOf(inputs, 8, port("in", profiles)),
    someOf(outputs, 8, port("out", [])),
  );
  const batches = h(
    "p",
    h(
      "strong",
      batching.safe
        ? `Requests ${batching.confirmed ? "are" : "can be"} batched. `
        : "No batching. ",
    ),
    batching.reason,
  );
  return outputs.length > 0 && section("Inputs and outputs", {}, ports, batches);
}

function range(port, bounds) {
  if (!bounds.values && port.shape?.every(Number.isInteger)) return null;
  const shown = bounds.values ?? bounds;
  const [min, opt, max] = [shown.min, shown.opt, shown.max].map(shape);
  const text = min === max ? `only ${min}` : `${min} to ${max}, usually ${opt}`;
  return h("span.range.muted", bounds.values && "values ", text);
}
