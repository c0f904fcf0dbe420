// What a deployment does to the model that has its name already.
import { h } from "../../dom.js";
import { count } from "../../format.js";
import { readIfThere } from "../api.js";
import { ask } from "../widgets.js";

const [LOOKS, LOOK_EVERY_MS] = [30, 1000];

export async function agreesToAdd(model, { promote }) {
  const { name, versions, read_only } = model;
  if (read_only) throw new Error(`${name} comes from the model repository. Use another name.`);
  const text = `${name} exists, with ${count(versions.length, "version")}. ${effect(model, promote)}`;
  return ask(`Add a version to ${name}?`, h("p", text), "Add the version");
}

function effect({ default_version: live, pinned_version: pinned }, promote) {
  if (promote === "manual") return "The new one is held until you make it live.";
  if (pinned) return `Version ${pinned} is pinned, and stays live.`;
  if (!live) return "The new one goes live when it is ready.";
  const unless = promote === "force" ? "" : ", unless that would break or harm its callers";
  return `The new one takes over from version ${live}${unless}.`;
}

/** Resolve to a version that the model soon has beyond those `before`, if any. */
export async function lateArrival(path, before, isWanted) {
  const newest = (model) => model?.versions.at(-1);
  for (let look = 0; look < LOOKS; look++) {
    await new Promise((resolve) => setTimeout(resolve, LOOK_EVERY_MS));
    const found = newest(await readIfThere(path, { quiet: true }).catch(() => null));
    if (!isWanted()) break;
    if (found?.version > (newest(before)?.version ?? 0)) return found;
  }
  return null;
}
