// What a box says of itself.

import { counted, joined, shorten } from "./text.js";

/** @import { Box } from "./boxes.js" */
/** @import { GraphNode, Tensor } from "./data.js" */

/** @param {Box} box */
export function parametersIn(box) {
  return box.nodes.reduce((sum, node) => sum + node.parameters, 0);
}

/** @param {Box} box */
export function titleOf(box) {
  if (box.kind === "node") return shorten(box.label);
  const isNamed = box.kind === "loop" || box.kind === "branch";
  return `${box.isOpen ? "−" : "+"} ${shorten(box.label)}${isNamed ? ` (${box.kind})` : ""}`;
}

/**
 * The second line of a closed box.
 * @param {Box} box
 */
export function subtitleOf(box) {
  const parameters = parametersIn(box);
  const outputs = box.nodes.flatMap((node) => node.outputs.flatMap((tensor) => tensor.outputNames));
  const [first] = box.nodes;
  const others = outputs.filter((name) => box.kind !== "node" || ![first.name, `${first.name}:0`].includes(name));
  const content = box.kind === "node" ? shorten(first.op) : counted(box.nodes.length, "node");
  const summary = joined([content, parameters && counted(parameters, "weight")]);
  return joined([summary, shorten(others.join(", "))], " → ");
}

/**
 * The classes that colour a box. An open group leaves that to its children.
 * @param {Box} box
 */
export function classesOf(box) {
  const any = (/** @type {(node: GraphNode) => unknown} */ test) => !box.isOpen && box.nodes.some(test);
  const gives = (/** @type {(tensor: Tensor) => unknown} */ test) => any((node) => node.outputs.some(test));
  const has = (/** @type {string} */ severity) => any((node) => node.findings.some((own) => own.severity === severity));
  const classes = [
    "box",
    box.kind,
    box.kind !== "node" && "group",
    box.isOpen && "open",
    any((node) => node.parameters) && "weighted",
    gives((tensor) => tensor.input) && "input",
    gives((tensor) => tensor.outputNames.length) && "output",
    has("warning") && "warning",
    has("error") && "error",
  ];
  return joined(classes, " ");
}
