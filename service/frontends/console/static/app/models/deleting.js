// Asks before a model or a version is deleted.
import { count } from "../../format.js";
import { askAsItIsNow } from "../widgets.js";

/** Resolve to whether the user agrees. `version` is null for the whole model. */
export function agreesToDelete(name, version, readList) {
  const title = `Delete ${version ? `version ${version} of ` : ""}${name}?`;
  const question = async () => {
    const { models } = await readList();
    const model = models.find((each) => each.name === name);
    const about = model?.versions
      .map((each) => each.version)
      .filter((each) => !version || each === version);
    if (!about?.length) throw new Error("It has been deleted already.");
    const effects = [consequence(model, version), ...dependents(models, model, version)];
    return { text: `${effects.join(" ")} This cannot be undone.`, about };
  };
  return askAsItIsNow(title, question, "Delete", "danger");
}

function consequence({ versions, default_version, pinned_version }, number) {
  if (!number) return `It has ${count(versions.length, "version")}.`;
  const others = versions.filter(({ version }) => version !== number);
  if (!others.length) return "It is the only version, so the model goes with it.";
  if (number !== default_version && number !== pinned_version)
    return "Requests that name it will fail.";
  const heir = others.findLast(({ state, held }) => state === "ready" && !held);
  const standing = number === pinned_version ? "It is pinned, and the pin ends." : "It is live.";
  return heir
    ? `${standing} Version ${heir.version} takes over.`
    : `${standing} No other version can take over, so requests that name none will fail.`;
}

function dependents(models, { name, default_version }, number) {
  const uses = (step) =>
    step.model === name && (!number || number === (step.version ?? default_version));
  return models
    .filter(({ versions }) => versions.some(({ steps }) => steps?.some(uses)))
    .map((ensemble) => `The ensemble ${ensemble.name} uses it.`);
}
