// Cuts each edge into legs, one for each open group that it runs through.

import { pathTo } from "./boxes.js";
import { entry } from "./dom.js";

/** @import { Box } from "./boxes.js" */
/** @import { Wire } from "./wires.js" */

/** @typedef {{wire: Wire, from: Box | null, to: Box | null}} Leg Null stands for the border of the group. */

/**
 * The legs within each open group.
 * @param {Wire[]} wires
 */
export function legsByGroup(wires) {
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
