// Lays out the open groups, innermost first. An edge enters a group at its top and leaves it at its bottom. It bends only in
// the gaps between rows, and has a lane of its own through each row that it passes, so it crosses no box and no label.

import { pathTo, root } from "./boxes.js";
import { subtitleOf, titleOf } from "./captions.js";
import { assignColumns } from "./columns.js";
import { entry } from "./dom.js";
import { assignRows } from "./rows.js";
import { widthOf } from "./text.js";
import { labelOf, wiresBetweenShown } from "./wires.js";

/** @import { Box } from "./boxes.js" */
/** @import { Item } from "./columns.js" */
/** @import { Wire } from "./wires.js" */

/**
 * @typedef {{wire: Wire, from: Box | null, to: Box | null}} Leg The part of an edge within one group. Null is its border.
 * @typedef {{wire: Wire, text: string, x: number, width: number}} Label
 * @typedef {{wire: Wire, path: string, isBack: boolean, tip: [number, number] | null}} Route
 *
 * @typedef {object} Placed A box in its group. Its other positions count from its own top left corner.
 * @property {Box} box
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number} height
 * @property {number} titleWidth
 * @property {Map<Wire, number>} inlets
 * @property {Map<Wire, number>} outlets
 * @property {Label[]} labels They hang under it.
 * @property {Placed[]} children
 * @property {Route[]} routes
 */

export const BOX_HEIGHT = 38;
export const TITLE_HEIGHT = 26;
export const LABEL_HEIGHT = 15;
export const LABEL_DROP = 3;
const ROW_GAP = 26;
const PADDING = 14;
const LANE = 2;

/** The legs within each open group. @param {Wire[]} wires */
function legsByGroup(wires) {
  /** @type {Map<Box, Leg[]>} */
  const legs = new Map();
  for (const wire of wires) {
    const down = pathTo(wire.source);
    const entered = new Set();
    let leftUpTo = down.length - 1;
    const addLeg = (/** @type {Box} */ group, /** @type {Box | null} */ from, /** @type {Box | null} */ to) =>
      entry(legs, group, () => []).push({ wire, from, to });
    for (const target of wire.targets) {
      const path = pathTo(target);
      let fork = 1;
      while (fork < path.length - 1 && path[fork] === down[fork]) fork += 1;
      for (; leftUpTo > fork; leftUpTo -= 1) addLeg(down[leftUpTo - 1], down[leftUpTo], null);
      for (let depth = fork; depth < path.length; depth += 1) {
        if (!entered.has(path[depth])) addLeg(path[depth - 1], depth === fork ? down[fork] : null, path[depth]);
        entered.add(path[depth]);
      }
    }
  }
  return legs;
}

/** @param {Box} box @returns {Placed} */
function unplaced(box) {
  const titleWidth = 24 + Math.max(widthOf(titleOf(box), 12), box.isOpen ? 0 : widthOf(subtitleOf(box), 11));
  const sizes = { x: 0, y: 0, width: titleWidth, height: BOX_HEIGHT, titleWidth };
  return { box, ...sizes, inlets: new Map(), outlets: new Map(), labels: [], children: [], routes: [] };
}

/** @param {Box} box @param {Wire[]} leaving */
function layOutClosed(box, leaving) {
  const placed = unplaced(box);
  const labels = leaving.map((wire) => ({ wire, text: labelOf(wire), x: 0, width: 0 }));
  labels.sort((a, b) => a.wire.tensors[0].node.position - b.wire.tensors[0].node.position || a.wire.tensors[0].index - b.wire.tensors[0].index);
  labels.forEach((label) => (label.width = widthOf(label.text, 11) + 8));
  const total = labels.reduce((sum, label) => sum + label.width + 4, 0);
  placed.width = Math.max(placed.width, total);
  let left = (placed.width - total) / 2;
  for (const label of labels) {
    label.x = left + 2 + label.width / 2;
    left += label.width + 4;
    placed.outlets.set(label.wire, label.x);
  }
  placed.labels = labels.filter((label) => label.text);
  return placed;
}

/** The rows of one group while it is laid out. The first and the last hold only the edges that cross its border. */
class Grid {
  /** @param {Placed[]} children @param {Leg[]} legs */
  constructor(children, legs) {
    /** @type {Map<Box, Box[]>} */
    const readers = new Map();
    for (const { from, to } of legs) {
      if (from && to && from !== to) entry(readers, from, () => []).push(to);
    }
    const fed = new Set(legs.flatMap(({ from, to }) => (to && !from ? [to] : [])));
    const rowOf = assignRows(children.map((child) => child.box), readers, fed);
    const count = [...rowOf.values()].reduce((most, row) => Math.max(most, row), 0) + 2;
    /** @type {Item[][]} */
    this.rows = Array.from({ length: count }, () => []);
    /** @type {Map<Box, {placed: Placed, item: Item}>} */
    this.cells = new Map();
    /** @type {Map<Wire, {down: Item[], up: Item[]}>} */
    this.lanes = new Map();
    for (const placed of children) {
      const height = placed.height + (placed.labels.length ? LABEL_DROP + LABEL_HEIGHT : 0);
      this.cells.set(placed.box, { placed, item: this.addItem(rowOf.get(placed.box) ?? 1, placed.width, height) });
    }
  }

  /** @param {number} row @param {number} width @param {number} height */
  addItem(row, width, height) {
    /** @type {Item} */
    const item = { x: 0, width, height, row, above: [], below: [] };
    this.rows[row].push(item);
    return item;
  }

  /** Where a wire meets a child, from the child's middle. @param {Box} box @param {Wire} wire @param {"inlets" | "outlets"} side */
  stopAt(box, wire, side) {
    const { placed, item } = /** @type {{placed: Placed, item: Item}} */ (this.cells.get(box));
    return { item, offset: (placed[side].get(wire) ?? placed.width / 2) - placed.width / 2 };
  }

  /** The stops of a leg. Legs of one wire share their lanes, so each starts where it leaves the others. @param {Leg} leg */
  connect({ wire, from, to }) {
    const { down, up } = entry(this.lanes, wire, () => ({ down: [], up: [] }));
    const start = from && this.stopAt(from, wire, "outlets");
    const end = to && this.stopAt(to, wire, "inlets");
    const isBack = !!start && !!end && end.item.row <= start.item.row;
    const startRow = start?.item.row ?? -1;
    const endRow = end?.item.row ?? this.rows.length;
    const lanes = isBack ? up : down;
    const count = isBack ? startRow - endRow + 1 : endRow - startRow - 1;
    const shared = Math.min(lanes.length, count);
    while (lanes.length < count) {
      const lane = this.addItem(isBack ? startRow - lanes.length : startRow + 1 + lanes.length, LANE, 0);
      const last = lanes.at(-1);
      const before = last ? { item: last, offset: 0 } : start;
      if (before && isBack) tie({ item: lane, offset: 0 }, before);
      else if (before) tie(before, { item: lane, offset: 0 });
      lanes.push(lane);
    }
    const passed = lanes.slice(Math.max(0, shared - 1), count).map((item) => ({ item, offset: 0 }));
    const last = passed.at(-1) ?? start;
    if (last && end && isBack) last.item.above.push(end);
    else if (last && end) tie(last, end);
    return { wire, to, isBack, isBranch: shared > 0, start: shared ? null : start, passed, end };
  }
}

/** @typedef {{item: Item, offset: number}} Stop */

/** Lets two stops pull each other into line. @param {Stop} upper @param {Stop} lower */
function tie(upper, lower) {
  if (upper.item.row < lower.item.row) lower.item.above.push({ item: upper.item, offset: upper.offset - lower.offset });
  upper.item.below.push({ item: lower.item, offset: lower.offset - upper.offset });
}

/** Gives the rows their heights. @param {Item[][]} rows */
function stackRows(rows) {
  let top = 0;
  return rows.map((row, at) => {
    const isBorder = at === 0 || at === rows.length - 1;
    const height = row.reduce((most, item) => Math.max(most, item.height), at === 0 ? TITLE_HEIGHT - 8 : 0);
    const band = { top, bottom: top + height };
    top = band.bottom + (isBorder || at === rows.length - 2 ? ROW_GAP - 4 : ROW_GAP);
    return band;
  });
}

/** Makes a group as wide as its rows, with room for its title beside the edges that enter. @param {Placed} placed @param {Item[][]} rows */
function fitWidth(placed, rows) {
  const items = rows.flat();
  const leftmost = items.reduce((least, item) => Math.min(least, item.x - item.width / 2), Infinity) - PADDING;
  const left = Math.min(leftmost, (rows[0][0]?.x ?? Infinity) - placed.titleWidth - 2);
  items.forEach((item) => (item.x -= left));
  placed.width = items.reduce((most, item) => Math.max(most, item.x + item.width / 2 + PADDING), placed.titleWidth);
}

/** Spreads the edges that end at a closed box over its top, in the order in which they arrive. @param {ReturnType<Grid["connect"]>[]} legs */
function spreadArrivals(legs) {
  /** @type {Map<Item, typeof legs>} */
  const arrivals = new Map();
  for (const leg of legs) {
    if (leg.end && !leg.to?.isOpen) entry(arrivals, leg.end.item, () => []).push(leg);
  }
  const origin = (/** @type {typeof legs[number]} */ { passed, start }) => xOf(/** @type {Stop} */ (passed.at(-1) ?? start));
  for (const [item, own] of arrivals) {
    const step = Math.min(14, (item.width - 16) / own.length);
    own.sort((a, b) => origin(a) - origin(b));
    own.forEach((leg, at) => (leg.end = { item, offset: (at - (own.length - 1) / 2) * step }));
  }
}

/** @param {Stop} stop */
function xOf({ item, offset }) {
  return Math.round(10 * (item.x + offset)) / 10;
}

/** @param {ReturnType<Grid["connect"]>} leg @param {{top: number, bottom: number}[]} bands @param {number} startY @returns {Route} */
function routeOf({ wire, to, isBack, isBranch, start, passed, end }, bands, startY) {
  const [first, ...rest] = [...(start ? [start] : []), ...passed, ...(end ? [end] : [])];
  let x = xOf(first);
  let y = bands[first.item.row][isBack && isBranch ? "top" : "bottom"];
  let path = isBranch ? `M${x},${y}` : `M${x},${startY}V${y}`;
  for (const stop of rest) {
    const { top, bottom } = bands[stop.item.row];
    const goesUp = isBack && stop !== end;
    const arrival = goesUp ? bottom : top;
    // Where an edge turns round, both ends of its curve lie on one line.
    const bend = arrival === y ? y + (goesUp ? 20 : -20) : (y + arrival) / 2;
    path += `C${x},${bend} ${xOf(stop)},${bend} ${xOf(stop)},${arrival}`;
    x = xOf(stop);
    y = stop === end ? arrival : goesUp ? top : bottom;
    path += `V${y}`;
  }
  return { wire, path, isBack, tip: to && !to.isOpen ? [x, y] : null };
}

/** @param {Box} box @param {Placed[]} children @param {Leg[]} legs */
function layOutOpen(box, children, legs) {
  const placed = unplaced(box);
  const grid = new Grid(children, legs);
  const connected = legs.map((leg) => grid.connect(leg));
  assignColumns(grid.rows);
  fitWidth(placed, grid.rows);
  spreadArrivals(connected);
  const bands = stackRows(grid.rows);
  placed.height = bands[bands.length - 1].bottom;
  placed.children = children;
  for (const { placed: child, item } of grid.cells.values()) {
    child.x = item.x - child.width / 2;
    child.y = bands[item.row].top;
  }
  connected.forEach((leg, at) => {
    const { wire, from, to } = legs[at];
    if (!from && !leg.isBranch) placed.inlets.set(wire, leg.passed[0].item.x);
    if (!to) placed.outlets.set(wire, leg.passed[leg.passed.length - 1].item.x);
    const source = from && grid.cells.get(from)?.placed;
    const drop = source && !source.box.isOpen && labelOf(wire) ? LABEL_DROP + LABEL_HEIGHT : 0;
    placed.routes.push(routeOf(leg, bands, source ? source.y + source.height + drop : 0));
  });
  return placed;
}

/** The whole graph, as its groups are open now. */
export function layOut() {
  const wires = wiresBetweenShown();
  const legs = legsByGroup(wires);
  /** @type {Map<Box, Wire[]>} */
  const leaving = new Map();
  wires.forEach((wire) => entry(leaving, wire.source, () => []).push(wire));
  /** @param {Box} box @returns {Placed} */
  const visit = (box) => (box.isOpen ? layOutOpen(box, box.children.map(visit), legs.get(box) ?? []) : layOutClosed(box, leaving.get(box) ?? []));
  return visit(root);
}
