// Folds nodes into a tree of groups, none of which has more children than are easy to read.
import { groupBy } from "../format.js";

const MOST_CHILDREN = 48;
// Layout time grows steeply with these, as in a DenseNet, whose layers each read all before them.
const MOST_LINKS = 100;
const MOST_TERMINALS = 6;
const MOST_LOOSE = 3;
const RUNS = 10;
const [USUAL_RUN, TANGLED_RUN] = [20, 6];
const BOXES_AT_FIRST = 12;
const DEEPEST = 100;

/** Return the root. Each item gets a `parent`, and each group `children`, `nodes` and `open`. */
export function fold({ inputs, drawn, outputs }) {
  const scopes = scopesOf(drawn);
  const body = drawn.length > BOXES_AT_FIRST ? byScope(drawn, scopes, 0) : drawn;
  const root = group("", [
    ...terminals("Inputs", inputs),
    ...tidied(body),
    ...terminals("Outputs", outputs),
  ]);
  root.open = true;
  return root;
}

/** Fold everything, then open the largest groups for as long as the whole fits a screen. */
export function overview(root) {
  const close = (item) =>
    item.children?.forEach((child) => close(Object.assign(child, { open: false })));
  close(root);
  for (;;) {
    const boxes = visible(root).filter((item) => !item.open);
    const [largest] = boxes
      .filter((item) => item.children)
      .sort((a, b) => b.nodes.length - a.nodes.length);
    if (!largest) return;
    const isMost = largest.nodes.length > root.nodes.length / 2;
    if (!isMost && boxes.length + largest.children.length - 1 > BOXES_AT_FIRST) return;
    largest.open = true;
  }
}

/** The items that are on show inside a group, in running order. */
export function visible(item) {
  return item.children.flatMap((child) => (child.open ? [child, ...visible(child)] : [child]));
}

/** The groups around an item, from the root inwards. */
export function ancestors(item) {
  return item.parent ? [...ancestors(item.parent), item.parent] : [];
}

function group(name, children) {
  const made = { kind: "group", name, children, open: false, nodes: children.flatMap(nodesOf) };
  for (const child of children) child.parent = made;
  return made;
}

function nodesOf(item) {
  return item.nodes ?? [item];
}

function terminals(name, items) {
  return items.length > MOST_TERMINALS ? [group(name, inRuns(items))] : items;
}

/** PyTorch's modules where the file has them, and otherwise the parts of `/encoder/layer.0/Add`. */
function scopesOf(nodes) {
  const hasModules = nodes.some((node) => node.modules);
  const relative = (name, i, all) =>
    name.startsWith(`${all[i - 1]}.`) ? name.slice(all[i - 1].length + 1) : name;
  let last = [];
  const scopeOf = (node) => {
    if (!hasModules) return node.name.split("/").slice(0, -1).filter(Boolean);
    return (last = node.modules?.map(relative) ?? last); // An optimizer's nodes have none.
  };
  return new Map(nodes.map((node) => [node, scopeOf(node).slice(0, DEEPEST)]));
}

function byScope(nodes, scopes, depth) {
  return blocks(nodes, (node) => scopes.get(node)[depth] ?? node).map((block) => {
    if (block.length === 1) return block[0];
    const name = scopes.get(block[0])[depth];
    const children = byScope(block, scopes, depth + 1);
    if (children.length > 1) return group(name, tidied(children));
    return Object.assign(children[0], { name: `${name}/${children[0].name}` });
  });
}

/**
 * Gather the nodes of each key, in an order in which every edge leads forwards. A scope that data
 * leaves and enters again, as with a module that is called twice, becomes several blocks.
 */
function blocks(nodes, keyOf) {
  const members = groupBy(nodes, keyOf);
  const waiting = new Set(nodes);
  const found = [];

  function take(key, seen, depth) {
    seen.add(key);
    const pending = members.get(key).filter((node) => waiting.has(node));
    for (const { from } of depth < DEEPEST ? pending.flatMap((node) => node.edges) : []) {
      if (waiting.has(from) && !seen.has(keyOf(from))) take(keyOf(from), seen, depth + 1);
    }
    const ready = new Set();
    for (const node of pending) {
      if (node.edges.every(({ from }) => ready.has(from) || !waiting.has(from))) ready.add(node);
    }
    if (depth && ready.size < pending.length) return;
    for (const node of ready) waiting.delete(node);
    found.push([...ready]);
  }

  for (const node of nodes) if (waiting.has(node)) take(keyOf(node), new Set(), 0);
  return found;
}

/** Beside a large scope, a stretch of nodes that have none is a detail, and is folded too. */
function tidied(items) {
  if (!items.some((item) => nodesOf(item).length > MOST_CHILDREN)) return inRuns(items);
  let stretch = 0;
  const stretches = groupBy(items, (item) => (item.children ? (stretch += 2) - 1 : stretch));
  const folded = (nodes) => run(`${nodes[0].op} to ${nodes.at(-1).op}`, inRuns(nodes));
  return inRuns(
    [...stretches.values()].flatMap((each) => (each.length > MOST_LOOSE ? folded(each) : each)),
  );
}

function run(name, children) {
  return Object.assign(group(name, children), { isRun: true });
}

/** Cut a long or tangled list where the fewest tensors cross, which is between a model's blocks. */
function inRuns(items, first = 1) {
  if (items.length <= MOST_CHILDREN && links(items) <= MOST_LINKS) return items;
  const crossing = crossings(items);
  const usual = Math.max(
    items.length / RUNS,
    items.length > MOST_CHILDREN ? USUAL_RUN : TANGLED_RUN,
  );
  const cost = (cut, start) => crossing[cut] + Math.abs(cut - start - usual) / usual;
  const runs = [];
  for (let start = 0, end; start < items.length; start = end) {
    end = items.length;
    if (end - start > usual * 1.5) {
      end = Math.ceil(start + usual / 2);
      const last = Math.min(start + usual * 1.5, items.length - usual / 2);
      for (let cut = end; cut <= last; cut++) if (cost(cut, start) < cost(end, start)) end = cut;
    }
    const ends = [items[start], items[end - 1]];
    const ofScopes = ends.every((item) => item.children && !item.isRun);
    const name = ofScopes
      ? ends.map((item) => item.name).join(" to ")
      : `Steps ${first + start} to ${first + end - 1}`;
    runs.push(run(name, inRuns(items.slice(start, end), first + start)));
  }
  return runs;
}

function positionsOf(items) {
  return new Map(items.flatMap((item, at) => nodesOf(item).map((node) => [node, at])));
}

/** How many pairs of the items have an edge between them. */
function links(items) {
  const [positions, pairs] = [positionsOf(items), new Set()];
  for (const [node, at] of positions) {
    for (const { from } of node.edges)
      if (positions.get(from) < at) pairs.add(`${positions.get(from)} ${at}`);
  }
  return pairs.size;
}

/** For each position, how many tensors are made before it and read at or after it. */
function crossings(items) {
  const [positions, spans] = [positionsOf(items), new Map()];
  for (const [node, at] of positions) {
    for (const { tensor, from } of node.edges) spans.set(tensor, [positions.get(from) ?? -1, at]);
  }
  const changes = new Array(items.length + 1).fill(0);
  for (const [made, lastRead] of spans.values()) {
    changes[made + 1]++;
    changes[lastRead + 1]--;
  }
  let sum = 0;
  return changes.map((change) => (sum += change));
}
