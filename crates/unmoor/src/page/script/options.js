// Spells the options of `unmoor convert` for a shell.

import { data, modelOutputs } from "./data.js";
import { joined } from "./text.js";

/** @import { Tensor } from "./data.js" */

/** @param {string} flag @param {string[]} names */
function flagWith(flag, names) {
  const list = names.join(",");
  const quoted = /^[\w./:,-]+$/.test(list) ? list : `'${list.replaceAll("'", "'\\''")}'`;
  // Without the equals sign, a name that starts with a dash would be a flag.
  return list && `${flag}${list.startsWith("-") ? "=" : " "}${quoted}`;
}

/** @param {{inputs: string[], outputs: string[]}} ends */
export function spellOptions({ inputs, outputs }) {
  return joined([flagWith("--inputs", inputs), flagWith("--outputs", outputs)], " ");
}

/**
 * The inputs of the model that the outputs still need once a tensor is fed.
 * @param {Tensor} fed
 */
function stillNeeded(fed) {
  const needed = new Set(modelOutputs);
  const visited = new Set();
  for (const tensor of needed) {
    if (tensor === fed || tensor.input || visited.has(tensor.node)) continue;
    visited.add(tensor.node);
    tensor.node.inputs.forEach((input) => needed.add(input));
  }
  return [...needed]
    .filter((tensor) => tensor.input && tensor !== fed)
    .sort((a, b) => a.node.position - b.node.position);
}

/** @param {Tensor} tensor */
function spellInput({ name, input, shape, needs_shape }) {
  if (input) return data.kept.inputs[input];
  return needs_shape && shape ? `${name}[${shape.map((size) => size ?? -1).join()}]` : name;
}

/**
 * The options that end the model at a tensor, and that start it there, where `convert` takes them.
 * @param {Tensor} tensor
 */
export function optionsFor(tensor) {
  const options = [];
  if (tensor.as_output) options.push(spellOptions({ inputs: [], outputs: [tensor.name] }));
  if (tensor.as_input) {
    const inputs = [tensor, ...stillNeeded(tensor)].map(spellInput);
    options.push(spellOptions({ inputs, outputs: data.kept.outputs }));
  }
  return options;
}
