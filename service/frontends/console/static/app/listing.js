// What the list of models and a model's page share: fresh records, and cells that show them.
import { badge, fill, h } from "../dom.js";
import { figure, printable } from "../format.js";
import { read } from "./api.js";
import { problem } from "./widgets.js";

const REFRESH_MS = 3000;
export const STEPS = ["queued", "checking", "building", "verifying"];
export const TRAFFIC = ["Requests", "Failed", "Mean time"];

/** Call `show(record, statistics)` now and every few seconds. Return a way to do so at once. */
export function watch(path, problems, signal, show) {
  let latest = 0;
  async function refresh(quiet = false) {
    const turn = ++latest;
    // Traffic is an extra: it may be behind a key when the models are not.
    const traffic = read("v2/models/stats", { signal, quiet: true }).catch(() => ({}));
    try {
      const [record, { model_stats }] = await Promise.all([read(path, { signal, quiet }), traffic]);
      if (turn !== latest) return;
      fill(problems);
      show(record, model_stats ?? []);
    } catch (error) {
      if (turn === latest && problems.textContent !== error.message)
        fill(problems, problem(error.message));
    }
  }
  let busy = false;
  const timer = setInterval(async () => {
    if (busy || document.hidden) return;
    busy = true;
    await refresh(true);
    busy = false;
  }, REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  refresh();
  return refresh;
}

export function stateBadge({ state, held }) {
  const hold = held && [" ", Object.assign(badge("held", "warning"), { title: printable(held) })];
  return [badge(state, STEPS.includes(state) ? "busy" : state), hold];
}

/** The cells under TRAFFIC, summed over some versions' statistics. */
export function trafficCells(statistics) {
  const sum = (kind, part) =>
    statistics.reduce((total, each) => total + each.inference_stats[kind][part], 0);
  const [answered, failed] = [sum("success", "count"), sum("fail", "count")];
  const mean = answered && `${figure(sum("success", "ns") / answered / 1e6)} ms`;
  const cells = [(answered + failed).toLocaleString("en"), failed.toLocaleString("en"), mean];
  return cells.map((text) => (statistics.length && text) || h("span.muted", "–"));
}
