// The edges between the boxes that are shown.

import { boxOf, shownAs } from "./boxes.js";
import { dataFirst, drawnInputs, drawnNodes } from "./data.js";
import { entry } from "./dom.js";
import { joined, showShape } from "./text.js";

/** @import { Box } from "./boxes.js" */
/** @import { Tensor } from "./data.js" */

/**
 * @typedef {object} Wire Some tensors that leave a box together, with each box that reads just those.
 * @property {Box} source
 * @property {Tensor[]} tensors The data comes first.
 * @property {Box[]} targets
 */

/** @returns {Wire[]} */
export function wiresBetweenShown() {
  const shown = new Map(drawnNodes.map((node) => [node, shownAs(boxOf(node))]));
  /** @type {Map<Box, Map<Box, Set<Tensor>>>} */
  const crossing = new Map();
  for (const [node, target] of shown) {
    for (const tensor of drawnInputs(node)) {
      const source = /** @type {Box} */ (shown.get(tensor.node));
      if (source === target && source.kind !== "node") continue;
      const targets = entry(crossing, source, () => new Map());
      entry(targets, target, () => new Set()).add(tensor);
    }
  }
  /** @type {Map<string, Wire>} */
  const wires = new Map();
  for (const [source, targets] of crossing) {
    for (const [target, set] of targets) {
      const tensors = [...set].sort(dataFirst);
      const key = tensors.map((tensor) => `${tensor.node.position}:${tensor.index}`).join();
      entry(wires, key, () => ({ source, tensors, targets: [] })).targets.push(target);
    }
  }
  return [...wires.values()];
}

/**
 * What is written where a wire starts.
 * @param {Wire} wire
 */
export function labelOf({ source, tensors: [first, ...others] }) {
  const isOneOfSeveral = source.kind === "node" && first.node.outputs.length > 1;
  // A refused node lists only the outputs that are read, so their names give their numbers.
  const number = first.name.startsWith(`${first.node.name}:`)
    ? first.name.slice(first.node.name.length)
    : `:${first.index}`;
  return joined(
    [
      isOneOfSeveral && number,
      first.dtype?.startsWith("list") && "list of",
      showShape(first.shape),
      others.length && `+${others.length}`,
    ],
    " ",
  );
}
