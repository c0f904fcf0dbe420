// What is written on boxes and edges.
import { count, groupBy, shape, shorten, tensorType } from "../format.js";
import { STANDINGS } from "./nodes.js";

const LONGEST_TITLE = 36;
const LONGEST_SHAPE = 60;
const LIBRARIES = { tensorrt: "TensorRT", onnxruntime: "ONNX Runtime" };

/** The two lines of a box, and the tag in its corner. */
export function boxLabel(item) {
  const [title, detail, tag] = texts(item);
  return { title: shorten(title, LONGEST_TITLE), detail: shorten(detail, LONGEST_SHAPE), tag };
}

export function edgeLabel(names, tensors) {
  if (names.length > 1) return count(names.length, "tensor");
  return shorten(shape(tensors.get(names[0])?.shape), LONGEST_SHAPE);
}

export function stageTitle(index, backend) {
  return `Stage ${index}: ${LIBRARIES[backend] ?? backend}`;
}

/** How many of the nodes have each standing, the gravest first. */
export function tally(nodes) {
  const groups = groupBy(nodes, (node) => node.standing);
  const present = [...STANDINGS.keys()].filter((standing) => groups.has(standing));
  return present.map((standing) => [standing, groups.get(standing).length]);
}

/** The commonest operators, as in `12 Conv, 9 Relu`. */
export function commonest(nodes, most) {
  const groups = [...groupBy(nodes, (node) => node.op)].sort((a, b) => b[1].length - a[1].length);
  return groups
    .slice(0, most)
    .map(([op, all]) => `${all.length} ${op}`)
    .join(", ");
}

function texts(item) {
  if (item.port) return [item.name, tensorType(item.port), item.kind];
  if (item.kind === "node") {
    const warned = item.remarks.some((remark) => remark.severity === "warning");
    const name = item.name.split("/").slice(-2).filter(Boolean).join("/");
    const tags = [STANDINGS.get(item.standing), item.inInt8 && "INT8", stagesOf([item])];
    return [item.op, name, `${warned ? "⚠ " : ""}${tags.filter(Boolean).join(" · ")}`];
  }
  const counts = tally(item.nodes);
  const tag = ([standing, number]) =>
    `${STANDINGS.get(standing)}${counts.length > 1 ? ` ${number}` : ""}`;
  const size = count(item.nodes.length, item.nodes[0].port ? "tensor" : "node");
  const hint = item.isRun && counts.length === 1 ? `: ${commonest(item.nodes, 2)}…` : "";
  const inInt8 = item.nodes.filter((node) => node.inInt8).length;
  return [
    `${item.open ? "−" : "+"} ${item.name}`,
    size + (inInt8 ? `, ${inInt8} in INT8` : hint),
    [...counts.slice(0, 2).map(tag), stagesOf(item.nodes)].filter(Boolean).join(" · "),
  ];
}

/** Empty for a model that runs whole. */
function stagesOf(nodes) {
  const stages = [...new Set(nodes.map(({ stage }) => stage))].filter(Number.isInteger);
  if (stages.length > 2) return count(stages.length, "stage");
  if (stages.length > 1) return `Stages ${stages.sort((a, b) => a - b).join(", ")}`;
  return stages.length ? `Stage ${stages[0]}` : "";
}
