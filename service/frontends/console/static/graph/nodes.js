// Reads a report into the nodes that the picture draws. Names are keys of Maps, never of objects.

/** How each standing is called. Every box says this too, so that colour is only a help. */
export const STANDINGS = new Map([
  ["blocked", "✕ Blocked"],
  ["dla", "DLA"],
  ["gpu", "GPU"],
  ["cpu", "CPU"],
  ["none", "No device"],
  ["unplaced", "Not placed"],
]);

/**
 * `byName` also finds a node by those of its subgraphs. `drawn` leaves out the nodes that only
 * prepare weights, unless the report says something about them.
 */
export function readGraph(report) {
  const places = new Map(Object.entries(report.placement.nodes));
  const stages = report.stages.length > 1 ? report.stages : [];
  const stageOf = new Map(stages.flatMap(({ nodes }, index) => nodes.map((name) => [name, index])));
  const nodes = (report.graph ?? []).map((node) => ({
    ...node,
    kind: "node",
    place: places.get(node.name),
    standing: places.get(node.name)?.device ?? "unplaced",
    stage: stageOf.get(node.name),
    inInt8: Boolean(places.get(node.name)?.int8),
    weights: new Map(Object.entries(node.weights ?? {})),
    remarks: [],
  }));
  const byName = new Map();
  for (const node of nodes)
    for (const name of [node.name, ...(node.inner ?? [])]) byName.set(name, node);
  for (const remark of [...report.findings, ...report.rewrites]) {
    const node = byName.get(remark.node);
    node?.remarks.push(remark);
    if (node && remark.severity === "error") node.standing = "blocked";
  }

  const inputs = report.inputs.map((port) => terminal("input", port, [], [port.name]));
  const outputs = report.outputs.map((port) => terminal("output", port, [port.name], []));
  const drawn = withoutConstants(nodes, report.outputs);
  connect([...inputs, ...drawn, ...outputs]);
  const tensors = new Map(Object.entries(report.tensors));
  for (const port of report.inputs) tensors.set(port.name, port);
  const basis =
    places.size > 0 &&
    `${report.placement.confirmed ? "Confirmed" : "Predicted"} for ${report.target}:`;
  return { nodes, drawn, inputs, outputs, byName, tensors, stages, basis };
}

function terminal(kind, port, inputs, outputs) {
  return {
    kind,
    name: port.name,
    op: kind,
    port,
    inputs,
    outputs,
    weights: new Map(),
    remarks: [],
  };
}

/** A node that is left out hands its weights on to those that read it. */
function withoutConstants(nodes, outputs) {
  const constants = new Map();
  const results = new Set(outputs.map((port) => port.name));
  return nodes.filter((node) => {
    for (const name of node.inputs)
      for (const weight of constants.get(name) ?? []) node.weights.set(...weight);
    const isConstant =
      !node.op.startsWith("Random") && node.inputs.every((name) => constants.has(name));
    if (!isConstant || node.remarks.length || node.outputs.some((name) => results.has(name)))
      return true;
    for (const name of node.outputs) constants.set(name, node.weights);
    return false;
  });
}

/** Give each node the edges that arrive at it. */
function connect(nodes) {
  const producers = new Map();
  for (const node of nodes) {
    const known = node.inputs.filter((tensor) => producers.has(tensor));
    node.edges = known.map((tensor) => ({ tensor, from: producers.get(tensor), to: node }));
    for (const tensor of node.outputs) producers.set(tensor, node);
  }
}
