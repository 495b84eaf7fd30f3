// The line that a leg takes through its stops.

import { entry } from "./dom.js";

/** @import { Item } from "./columns.js" */
/** @import { Grid, Stop } from "./grid.js" */
/** @import { Wire } from "./wires.js" */

/** @typedef {{wire: Wire, path: string, isBack: boolean, tip: [number, number] | null}} Route */

/**
 * Spreads the edges that end at a closed box over its top, in the order in which they arrive.
 * @param {ReturnType<Grid["connect"]>[]} legs
 */
export function spreadArrivals(legs) {
  /** @type {Map<Item, typeof legs>} */
  const arrivals = new Map();
  for (const leg of legs) {
    if (leg.end && !leg.to?.isOpen) entry(arrivals, leg.end.item, () => []).push(leg);
  }
  const origin = (/** @type {typeof legs[number]} */ { passed, start }) =>
    xOf(/** @type {Stop} */ (passed.at(-1) ?? start));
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

/**
 * @param {ReturnType<Grid["connect"]>} leg
 * @param {{top: number, bottom: number}[]} bands
 * @param {number} startY
 * @returns {Route}
 */
export function routeOf({ wire, to, isBack, isBranch, start, passed, end }, bands, startY) {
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
