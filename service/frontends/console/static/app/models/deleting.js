// Asks before a model or a version is deleted.
import { h } from "../../dom.js";
import { count } from "../../format.js";
import { ask } from "../widgets.js";

/**
 * Resolve to whether the user agrees. `version` is null for the whole model. The question is about
 * the model as it is now, and is asked again if others change the answer meanwhile.
 */
export async function agreesToDelete(name, version, readList) {
  const title = `Delete ${version ? `version ${version} of ` : ""}${name}?`;
  for (let agreed = null; ;) {
    const { models } = await readList();
    const model = models.find((each) => each.name === name);
    if (!model) return false; // It is gone already, as the page is about to say.
    const text = [consequence(model, version), ...dependents(models, model, version)].join(" ");
    if (text === agreed) return true;
    const content = [
      agreed && h("p", h("strong", "The model has changed meanwhile.")),
      h("p", `${text} This cannot be undone.`),
    ];
    if (!(await ask(title, content, "Delete", "danger"))) return false;
    agreed = text;
  }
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
