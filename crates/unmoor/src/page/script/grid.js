// The rows of one group, with a lane through each row that an edge passes.

import { entry } from "./dom.js";
import { assignRows } from "./rows.js";

/** @import { Box } from "./boxes.js" */
/** @import { Item } from "./columns.js" */
/** @import { Placed } from "./layout.js" */
/** @import { Leg } from "./legs.js" */
/** @import { Wire } from "./wires.js" */

export const LABEL_HEIGHT = 15;
export const LABEL_DROP = 3;
const LANE = 2;

/** The first row and the last hold only the edges that cross its border. */
export class Grid {
  /** @param {Placed[]} children @param {Leg[]} legs */
  constructor(children, legs) {
    /** @type {Map<Box, Box[]>} */
    const readers = new Map();
    for (const { from, to } of legs) {
      if (from && to && from !== to) entry(readers, from, () => []).push(to);
    }
    const fed = new Set(legs.flatMap(({ from, to }) => (to && !from ? [to] : [])));
    const rowOf = assignRows(
      children.map((child) => child.box),
      readers,
      fed,
    );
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

  /**
   * Where a wire meets a child, from the child's middle.
   * @param {Box} box
   * @param {Wire} wire
   * @param {"inlets" | "outlets"} side
   */
  stopAt(box, wire, side) {
    const { placed, item } = /** @type {{placed: Placed, item: Item}} */ (this.cells.get(box));
    return { item, offset: (placed[side].get(wire) ?? placed.width / 2) - placed.width / 2 };
  }

  /**
   * The stops of a leg. Legs of one wire share their lanes, so each starts where it leaves the others.
   * @param {Leg} leg
   */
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

/**
 * Lets two stops pull each other into line.
 * @param {Stop} upper
 * @param {Stop} lower
 */
function tie(upper, lower) {
  if (upper.item.row < lower.item.row) lower.item.above.push({ item: upper.item, offset: upper.offset - lower.offset });
  upper.item.below.push({ item: lower.item, offset: lower.offset - upper.offset });
}
