// Finds nodes by their names, the names of their tensors and weights, and their ops.

import { drawnNodes, namesOf } from "./data.js";
import { add, byId } from "./dom.js";
import { addList, addRow } from "./links.js";
import { joined, showType } from "./text.js";
import { markFound } from "./view.js";

/** @import { GraphNode, Tensor } from "./data.js" */

/** @typedef {{node: GraphNode, tensor: Tensor | undefined, rank: number}} Hit A lower rank is a better one. */

const RANK_OF_OP = 2;
const RANK_OF_WEIGHT = 6;
const RANK_OF_WORDS = 7;

/** @param {string} name @param {string} text */
function rankOfName(name, text) {
  const lower = name.toLowerCase();
  const at = lower.indexOf(text);
  if (at < 0) return Infinity;
  if (lower === text) return 0;
  if (lower.endsWith(`/${text}`)) return 1;
  if (lower.slice(lower.lastIndexOf("/") + 1).startsWith(text)) return 3;
  return at === 0 || lower.includes(`/${text}`) ? 4 : 5;
}

/** @param {GraphNode} node @param {string} text @returns {Hit} */
function bestHit(node, text) {
  const op = node.op.toLowerCase();
  const words = `${node.name.toLowerCase()} ${op}`;
  const readsIt = (/** @type {Tensor} */ own) => own.node.written.is_stored && rankOfName(own.name, text) <= 1;
  // Findings write a place as "name (op)".
  const isPlace = text === `${node.name.toLowerCase()} (${op})`;
  const ranks = [
    isPlace ? 0 : rankOfName(node.name, text),
    // Keras's layers go by their names with ":0" too.
    rankOfName(`${node.name}:0`, text) <= 1 ? 1 : Infinity,
    op === text ? RANK_OF_OP : Infinity,
    node.inputs.some(readsIt) ? RANK_OF_WEIGHT : Infinity,
    text.split(/\s+/).every((word) => words.includes(word)) ? RANK_OF_WORDS : Infinity,
  ];
  /** @type {Hit} */
  let best = { node, tensor: undefined, rank: Math.min(...ranks) };
  for (const tensor of node.outputs) {
    const rank = Math.min(...namesOf(tensor).map((name) => rankOfName(name, text)));
    if (rank < best.rank) best = { node, tensor, rank };
  }
  return best;
}

/** @param {Element} list @param {Hit} hit */
function addHit(list, { node, tensor }) {
  const shown = tensor ?? node.outputs[0];
  const name = tensor && node.outputs.length > 1 ? tensor.name : node.name;
  addRow(list, name, joined([node.op, shown && showType(shown)]), node, tensor);
}

/** @param {string} typed */
export function search(typed) {
  const text = typed.trim().toLowerCase();
  const hits = text ? drawnNodes.map((node) => bestHit(node, text)).filter((hit) => hit.rank < Infinity) : [];
  hits.sort((a, b) => a.rank - b.rank);
  const matches = byId("matches");
  matches.replaceChildren();
  matches.hidden = !text;
  matches.scrollTop = 0;
  add(matches, "h2", `${hits.length} found`).role = "status";
  addList(matches, hits, addHit);
  markFound(hits.map((hit) => hit.node));
}
