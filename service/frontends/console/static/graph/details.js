// All that the report says about one box.
import { badge, h, someOf } from "../dom.js";
import { count, tensorType } from "../format.js";
import { commonest, stageTitle } from "./labels.js";
import { STANDINGS } from "./nodes.js";

export function details(item, { tensors, stages }) {
  const name = h("code", item.name);
  if (item.port)
    return [h("p", h("strong", `Model ${item.kind} `), name), h("p", tensorType(item.port))];
  if (item.children) {
    return [
      h("p", name),
      h("p.muted", `${count(item.nodes.length, "node")}. Most often: ${commonest(item.nodes, 6)}`),
    ];
  }
  const tensor = (role, facts) => (tensorName) =>
    h(
      "li",
      h("span.muted", role),
      h("code", tensorName),
      h("code.muted", tensorType(facts.get(tensorName) ?? {})),
    );
  const stage = stages[item.stage];
  return [
    h(
      "p",
      badge(STANDINGS.get(item.standing), item.standing),
      item.inInt8 && [" ", badge("INT8", "int8")],
      " ",
      h("strong", item.op),
      " ",
      name,
    ),
    stage &&
      h("p", `${stageTitle(item.stage, stage.backend)}, on the ${stage.device.toUpperCase()}.`),
    item.standing !== "blocked" && item.place && h("p.muted", item.place.reason),
    someOf(item.remarks, 3, (remark) => remarkOn(item, remark)),
    h(
      "ul.tensors",
      someOf(item.inputs, 4, tensor("in", tensors)),
      someOf([...item.weights.keys()], 6, tensor("weight", item.weights)),
      someOf(item.outputs, 4, tensor("out", tensors)),
    ),
  ];
}

function remarkOn(node, remark) {
  const inside = remark.node !== node.name && ["Inside it, at ", h("code", remark.node), ": "];
  return h("p.remark", { class: remark.severity }, inside, remark.message);
}
