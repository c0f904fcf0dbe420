// Places boxes and edges with dagre. Each open group is laid out alone and is one box to its
// parent, so that the time depends on what is on show and not on the model's size.
import { groupBy } from "../format.js";
import { boxLabel, edgeLabel } from "./labels.js";

export const HEADER = 26;
const BOX_HEIGHT = 42;
const PADDING = 14;
const LEAST_SPARE = 24; // Beside a group's second line, for the bar of its shares.
const MOST_PORTS = 8;
// The pixels that a character takes at most, in the styles of graph.css.
const WIDTHS = { title: 8.4, small: 6.7 };

/**
 * Return `{width, height, boxes, edges}`. A box's `inner` is the same again, measured from its
 * corner. Edges cross a group's frame at `entries` and `exits`, which map a tensor to an x.
 */
export function layOut(group, tensors, edges = group.nodes.flatMap((node) => node.edges)) {
  const owners = new Map(
    group.children.flatMap((child) => (child.nodes ?? [child]).map((node) => [node, child])),
  );
  const across = edges.filter(({ from, to }) => owners.get(from) !== owners.get(to));
  const boxes = new Map(group.children.map((item) => [item, boxOf(item, tensors, edges, owners)]));
  const entries = ports(across.filter(({ from }) => !owners.has(from)));
  const exits = ports(across.filter(({ to }) => !owners.has(to)));
  const links = merged(
    across.map(({ tensor, from, to }) => ({
      tensor,
      from: boxes.get(owners.get(from)) ?? entries.get(tensor),
      to: boxes.get(owners.get(to)) ?? exits.get(tensor),
    })),
  );
  label(links, tensors);
  const [tops, bottoms] = [entries, exits].map((side) => [...new Set(side.values())]);
  arrange([...boxes.values()], tops, bottoms, links);
  const size = frame(group, [...boxes.values()], tops, bottoms, links);
  for (const box of boxes.values())
    if (box.inner && isBetterMirrored(box, links)) mirror(box.inner);
  const layout = { ...size, boxes: [...boxes.values()], edges: links.map(route), entries, exits };
  const inputs = layout.boxes.filter(({ item }) => item.kind === "input");
  if (inputs[0]?.x > inputs.at(-1)?.x) mirror(layout); // So that they read in the file's order.
  return layout;
}

function boxOf(item, tensors, edges, owners) {
  if (item.open) {
    const touching = edges.filter(
      ({ from, to }) => owners.get(from) === item || owners.get(to) === item,
    );
    const inner = layOut(item, tensors, touching);
    return { item, inner, width: inner.width, height: inner.height };
  }
  const text = boxLabel(item);
  const top = text.title.length * WIDTHS.title + 16 + text.tag.length * WIDTHS.small;
  const bottom = text.detail.length * WIDTHS.small;
  const inside = Math.max(top, bottom + (item.children ? LEAST_SPARE : 0), 110);
  return { item, text, width: inside + 24, height: BOX_HEIGHT, spare: inside - bottom };
}

/** A point on the frame for each tensor that crosses it, or one for all where they are many. */
function ports(edges) {
  const names = new Set(edges.map((edge) => edge.tensor));
  const port = () => ({ width: 1, height: 1 });
  const shared = names.size > MOST_PORTS && port();
  return new Map([...names].map((name) => [name, shared || port()]));
}

/** One link for all the tensors that go from one point to another. */
function merged(links) {
  const numbers = new Map();
  const number = (end) => numbers.get(end) ?? numbers.set(end, numbers.size).get(end);
  for (const link of links) {
    link.exit = link.from.inner?.exits.get(link.tensor);
    link.entry = link.to.inner?.entries.get(link.tensor);
  }
  const groups = groupBy(
    links,
    (link) => `${number(link.exit ?? link.from)} ${number(link.entry ?? link.to)}`,
  );
  return [...groups.values()].map((same) => ({
    ...same[0],
    names: [...new Set(same.map((link) => link.tensor))],
  }));
}

/** A shape is written once, on an edge between two boxes. Inputs and outputs show their own. */
function label(links, tensors) {
  const written = new Set();
  for (const link of links) {
    const key = JSON.stringify(link.names);
    if ([link.from, link.to].some((end) => !end.item || end.item.port) || written.has(key))
      continue;
    written.add(key);
    link.text = edgeLabel(link.names, tensors);
  }
}

/** Give boxes and ports their centres, and links their bends. */
function arrange(boxes, tops, bottoms, links) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 24, edgesep: 14, ranksep: 22 });
  const ids = new Map([...tops, ...boxes, ...bottoms].map((end, index) => [end, `n${index}`]));
  for (const [end, id] of ids) graph.setNode(id, end);
  // Links between the same two boxes share their bends.
  for (const link of links) {
    const ends = [ids.get(link.from), ids.get(link.to)];
    if (!graph.hasEdge(...ends))
      graph.setEdge(...ends, { width: 0, height: 0, labelpos: "r", labeloffset: 8 });
    link.path = graph.edge(...ends);
    if (link.text) link.path.texts = [...(link.path.texts ?? []), link.text];
  }
  for (const path of graph.edges().map((edge) => graph.edge(edge))) {
    if (!path.texts) continue;
    path.text = path.texts.length > 1 ? `${path.texts.length} shapes` : path.texts[0];
    Object.assign(path, { width: path.text.length * WIDTHS.small, height: 14 });
  }
  // A hidden node at each end pulls the ports onto the first and the last rank.
  const pin = (side, ports, join) => {
    if (!ports.length) return;
    graph.setNode(side, { width: 0, height: 0 });
    for (const port of ports) graph.setEdge(...join(side, ids.get(port)), { weight: links.length });
  };
  pin("top", tops, (side, port) => [side, port]);
  pin("bottom", bottoms, (side, port) => [port, side]);
  dagre.layout(graph);
}

/** Move everything inside a frame, put the ports on its border, and return its size. */
function frame(group, boxes, tops, bottoms, links) {
  const paths = [...new Set(links.map((link) => link.path))];
  const bends = paths.flatMap((path) => path.points.slice(1, -1));
  const parts = [...boxes, ...bends, ...paths.filter((path) => path.text)];
  const extent = (all, axis, size) => [
    all.reduce((least, part) => Math.min(least, part[axis] - (part[size] ?? 0) / 2), Infinity),
    all.reduce((most, part) => Math.max(most, part[axis] + (part[size] ?? 0) / 2), -Infinity),
  ];
  const [left, right] = extent([...parts, ...tops, ...bottoms], "x", "width");
  const [top, bottom] = extent(parts, "y", "height");
  const width =
    Math.max(right - left, boxLabel(group).title.length * WIDTHS.title + 12) + 2 * PADDING;
  const margin = HEADER + (tops.length ? PADDING / 2 : 0);
  const height = margin + bottom - top + PADDING;
  for (const part of [...parts, ...tops, ...bottoms]) {
    part.x += (width - left - right) / 2;
    part.y += margin - top;
  }
  for (const port of tops) port.y = 0;
  for (const port of bottoms) port.y = height;
  return { width, height };
}

/** A group is laid out without a look at its neighbours, so its edges may cross for no reason. */
function isBetterMirrored(box, links) {
  const agreement = ({ from, to, exit, entry, path }) => {
    const [port, bend] =
      to === box ? [entry, path.points.at(-2)] : [from === box && exit, path.points[1]];
    return port ? (port.x - box.width / 2) * (bend.x - box.x) : 0;
  };
  return links.reduce((sum, link) => sum + agreement(link), 0) < -box.width;
}

function mirror({ width, boxes, edges, entries, exits }) {
  const points = edges.flatMap(({ points, caption }) => (caption ? [...points, caption] : points));
  for (const part of new Set([...boxes, ...points, ...entries.values(), ...exits.values()]))
    part.x = width - part.x;
  for (const { inner } of boxes) if (inner) mirror(inner);
}

function route({ from, to, exit, entry, path, names, text }) {
  const bends = path.points.slice(1, -1);
  const border = (box, port, toward, side) => {
    if (!box.item) return box;
    const reach = box.width / 2 - PADDING;
    const offset = port
      ? port.x - box.width / 2
      : Math.max(-reach, Math.min(reach, toward.x - box.x));
    return { x: box.x + offset, y: box.y + (side * box.height) / 2 };
  };
  // Beside its caption an edge runs straight.
  const straight = bends.flatMap((bend) =>
    path.text && bend.y === path.y ? [-5, 5].map((dy) => ({ x: bend.x, y: bend.y + dy })) : bend,
  );
  // Edges that enter a group part only below its heading.
  if (!from.item)
    straight.splice(
      0,
      1,
      { x: from.x, y: HEADER - 10 },
      { x: bends[0].x, y: Math.max(bends[0].y, HEADER) },
    );
  const points = [
    border(from, exit, bends[0], 1),
    ...straight,
    border(to, entry, bends.at(-1), -1),
  ];
  const caption = text && text === path.texts[0] && { text: path.text, x: path.x, y: path.y };
  return { points, names, caption, arrives: Boolean(to.item && !to.inner) };
}
