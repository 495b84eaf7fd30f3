// Lays out the open groups, innermost first. An edge enters a group at its top and leaves it at its bottom. It bends
// only in the gaps between rows, and has a lane through each row that it passes, so it crosses no box and no label.

import { root } from "./boxes.js";
import { subtitleOf, titleOf } from "./captions.js";
import { assignColumns } from "./columns.js";
import { entry } from "./dom.js";
import { Grid, LABEL_DROP, LABEL_HEIGHT } from "./grid.js";
import { legsByGroup } from "./legs.js";
import { routeOf, spreadArrivals } from "./routes.js";
import { widthOf } from "./text.js";
import { labelOf, wiresBetweenShown } from "./wires.js";

/** @import { Box } from "./boxes.js" */
/** @import { Item } from "./columns.js" */
/** @import { Leg } from "./legs.js" */
/** @import { Route } from "./routes.js" */
/** @import { Wire } from "./wires.js" */

/**
 * @typedef {{wire: Wire, text: string, x: number, width: number}} Label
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
const ROW_GAP = 26;
const PADDING = 14;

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
  labels.sort(
    (a, b) =>
      a.wire.tensors[0].node.position - b.wire.tensors[0].node.position ||
      a.wire.tensors[0].index - b.wire.tensors[0].index,
  );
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

/**
 * Gives the rows their heights.
 * @param {Item[][]} rows
 */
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

/**
 * Makes a group as wide as its rows, with room for its title beside the edges that enter.
 * @param {Placed} placed
 * @param {Item[][]} rows
 */
function fitWidth(placed, rows) {
  const items = rows.flat();
  const leftmost = items.reduce((least, item) => Math.min(least, item.x - item.width / 2), Infinity) - PADDING;
  const left = Math.min(leftmost, (rows[0][0]?.x ?? Infinity) - placed.titleWidth - 2);
  items.forEach((item) => (item.x -= left));
  placed.width = items.reduce((most, item) => Math.max(most, item.x + item.width / 2 + PADDING), placed.titleWidth);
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
  const visit = (box) =>
    box.isOpen
      ? layOutOpen(box, box.children.map(visit), legs.get(box) ?? [])
      : layOutClosed(box, leaving.get(box) ?? []);
  return visit(root);
}
