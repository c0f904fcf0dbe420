// All that the report says about one box.
import { badge, h, someOf } from "../dom.js";
import { count, tensorType } from "../format.js";
import { commonest } from "./labels.js";
import { STANDINGS } from "./nodes.js";

export function details(item, tensors) {
  const name = h("code", item.name);
  if (item.port)
    return [h("p", h("strong", `Model ${item.kind} `), name), h("p", tensorType(item.port))];
  if (item.children) {
    return [
      h("p", name),
      h("p.muted", `${count(item.nodes.length, "node")}. Most often: ${commonest(item.nodes, 6)}`),
    ];
  }
  const tensor = (role) => (tensorName) =>
    h(
      "li",
      h("span.muted", role),
      h("code", tensorName),
      h("code.muted", tensorType(tensors.get(tensorName) ?? {})),
    );
  return [
    h(
      "p",
      badge(STANDINGS.get(item.standing), item.standing),
      " ",
      h("strong", item.op),
      " ",
      name,
    ),
    item.standing !== "blocked" && item.place && h("p.muted", item.place.reason),
    someOf(item.remarks, 3, (remark) => remarkOn(item, remark)),
    h("ul.tensors", someOf(item.inputs, 4, tensor("in")), someOf(item.outputs, 4, tensor("out"))),
  ];
}

function remarkOn(node, remark) {
  const inside = remark.node !== node.name && ["Inside it, at ", h("code", remark.node), ": "];
  return h("p.remark", { class: remark.severity }, inside, remark.message);
}
