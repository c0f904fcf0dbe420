// What a deployment does to the model that has its name already.
import { count } from "../../format.js";
import { readIfThere } from "../api.js";
import { askAsItIsNow } from "../widgets.js";

const [LOOKS, LOOK_EVERY_MS] = [30, 1000];

/** `readModel()` gives the model's record, or null while the name is free. */
export function agreesToAdd(name, readModel, { promote }) {
  const question = async () => {
    const model = await readModel();
    if (!model) return null;
    if (model.read_only)
      throw new Error(`${name} comes from the model repository. Use another name.`);
    const exists = `${name} exists, with ${count(model.versions.length, "version")}.`;
    const loads = model.unloaded ? " It is unloaded, and this loads it again." : "";
    return { text: `${exists}${loads} ${effect(model, promote)}` };
  };
  return askAsItIsNow(`Add a version to ${name}?`, question, "Add the version");
}

function effect({ default_version, pinned_version: pinned, versions }, promote) {
  const live =
    default_version ??
    versions.findLast(({ state, held }) => state === "unloaded" && !held)?.version;
  if (promote === "manual") return "The new one is held until you make it live.";
  if (pinned) return `Version ${pinned} is pinned, and stays live.`;
  if (!live) return "The new one goes live when it is ready.";
  const unless = promote === "force" ? "" : ", unless that would break or harm its callers";
  return `The new one takes over from version ${live}${unless}.`;
}

/** Whether the model lacked a version `before`. The server keeps a repeated upload only once. */
export function isNew({ version }, before) {
  return !before?.versions.some((each) => each.version === version);
}

/** Resolve to a version that the model soon has beyond those `before`, if any. */
export async function lateArrival(path, before, isWanted) {
  for (let look = 0; look < LOOKS; look++) {
    await new Promise((resolve) => setTimeout(resolve, LOOK_EVERY_MS));
    const found = (await readIfThere(path, { quiet: true }).catch(() => null))?.versions.at(-1);
    if (!isWanted()) break;
    if (found && isNew(found, before)) return found;
  }
  return null;
}
