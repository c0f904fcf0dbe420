// The list of models.
import { h, table } from "../dom.js";
import { stateBadge, TRAFFIC, trafficCells, watch } from "./listing.js";
import { problem, refill } from "./widgets.js";

export function modelsPage(signal) {
  const [problems, list] = [h("div"), h("div")];
  watch("api/v1/models", problems, signal, ({ models, refused = {} }, statistics) => {
    const headings = ["Model", "Default", "Backend", "Newest", ...TRAFFIC];
    const empty = h(
      "p.empty",
      "There are no models yet. ",
      h("a", { href: "#/" }, "Deploy one"),
      ".",
    );
    refill(
      list,
      h(
        "div.card",
        models.length
          ? table(
              headings,
              models.map((model) => row(model, statistics)),
            )
          : empty,
      ),
      ...Object.entries(refused).map(([name, why]) =>
        problem(`${name}, in the model repository, was refused. ${why}`),
      ),
    );
  });
  return h("div.page", h("h1", "Models"), problems, list);
}

function row({ name, default_version, versions }, statistics) {
  const [served, newest] = [
    versions.find(({ version }) => version === default_version),
    versions.at(-1),
  ];
  const none = () => h("span.muted", "–");
  return [
    h("a", { href: `#/models/${name}` }, h("strong", name)),
    served ? `Version ${served.version}` : none(),
    served?.backend ?? none(),
    newest ? [`Version ${newest.version} `, stateBadge(newest)] : none(),
    ...trafficCells(statistics.filter((each) => each.name === name)),
  ];
}
