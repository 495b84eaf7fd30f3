// Describes what is selected: a node, a group or an edge.

import { parametersIn } from "./captions.js";
import { addOption } from "./copying.js";
import { data, dataFirst, drawnInputs, nodes } from "./data.js";
import { add, byId } from "./dom.js";
import { addFinding, addList, addRow, addSection } from "./links.js";
import { optionsFor, spellOptions } from "./options.js";
import { counted, joined, showType } from "./text.js";
import { select } from "./view.js";

/** @import { Box } from "./boxes.js" */
/** @import { Cut, GraphNode, Tensor } from "./data.js" */
/** @import { Selection } from "./view.js" */

const FEW_READERS = 4;

/** @param {Tensor} tensor */
function noteOn(tensor) {
  const roles = [tensor.input && `input ${tensor.input}`, ...tensor.outputNames.map((name) => `output ${name}`)];
  return joined([showType(tensor), tensor.value && `= ${tensor.value}`, ...roles]);
}

/** @param {Element} parent @param {Tensor} tensor */
function addTensorRow(parent, tensor) {
  addRow(parent, tensor.name, noteOn(tensor), tensor.node, tensor);
}

/** @param {Tensor} tensor */
function whyNoOption({ node, dtype }) {
  if (node.written.is_unnamed && node.written.region !== undefined)
    return "No option can name a tensor inside a loop or a branch.";
  if (!data.report.converts) return "No option is offered, since this does not convert.";
  if (!dtype || dtype.startsWith("list")) return "No option is offered, since this is no plain tensor.";
  return "No option can name this tensor.";
}

/** @param {Element} parent @param {Tensor} tensor */
function addOptions(parent, tensor) {
  const options = optionsFor(tensor);
  options.forEach((option) => addOption(parent, option));
  if (!options.length) add(parent, "p", whyNoOption(tensor), "quiet");
}

/**
 * A tensor with its options and the nodes that read it.
 * @param {Element} parent
 * @param {Tensor} tensor
 */
function addOutput(parent, tensor) {
  const card = add(parent, "div", "", "tensor");
  addRow(card, tensor.name, noteOn(tensor));
  addOptions(card, tensor);
  addList(card, tensor.readers, (list, reader) => addRow(list, `→\u00a0${reader.name}`, "", reader), FEW_READERS);
}

/** @param {Element} parent @param {"before" | "after"} side @param {Cut} cut */
function addCut(parent, side, cut) {
  const section = add(parent, "section");
  section.ariaLabel = `Cut ${side} it`;
  add(section, "h2", section.ariaLabel);
  if (cut.kind === "found") return addOption(section, spellOptions(cut));
  if (cut.kind === "untried") return add(section, "p", "There are too many cuts to try them all.");
  if (!cut.reason) return add(section, "p", `There is none: no tensor ${side} it can be cut at.`);
  return add(section, "p", `None of the nearest converts: ${cut.reason}`);
}

/** @param {Element} parent @param {GraphNode} node */
function addAttributes(parent, node) {
  const attributes = data.attributes[node.written.attributes];
  if (!attributes.length) return;
  add(parent, "h2", "Attributes");
  const list = add(parent, "dl");
  for (const [name, value] of attributes) {
    add(list, "dt", name);
    add(list, "dd", value);
  }
}

/** @param {Element} parent @param {GraphNode} node @param {Tensor[]} meant */
function describeNode(parent, node, meant) {
  add(parent, "h1", node.name);
  add(parent, "p", joined([node.op, node.parameters && counted(node.parameters, "weight")]), "op");
  node.findings.forEach((finding) => addFinding(parent, finding));
  const before = data.cuts.of_node[node.position];
  if (before !== undefined && data.cuts.after) {
    addCut(parent, "before", data.cuts.before[before]);
    addCut(parent, "after", data.cuts.after);
  }
  const weights = new Set((node.written.weights ?? []).flatMap((stored) => nodes[stored].outputs));
  addSection(parent, "Outputs", [...new Set([...meant, ...node.outputs])], addOutput);
  addSection(
    parent,
    "Inputs",
    node.inputs.filter((tensor) => !weights.has(tensor)),
    addTensorRow,
  );
  addSection(parent, "Weights", [...weights], addTensorRow);
  addAttributes(parent, node);
}

/** @param {Element} parent @param {Tensor} tensor */
function addLeaving(parent, tensor) {
  const card = add(parent, "div", "", "tensor");
  addTensorRow(card, tensor);
  addOptions(card, tensor);
}

/** @param {Element} parent @param {Box} box */
function describeGroup(parent, box) {
  const inside = new Set(box.nodes);
  const parameters = parametersIn(box);
  add(parent, "h1", box.name);
  add(parent, "p", joined([box.kind, counted(inside.size, "node"), parameters && counted(parameters, "weight")]), "op");
  const leaves = (/** @type {Tensor} */ tensor) =>
    tensor.outputNames.length || tensor.readers.some((reader) => !inside.has(reader));
  const entering = new Set(box.nodes.flatMap(drawnInputs).filter((tensor) => !inside.has(tensor.node)));
  const marked = box.nodes.filter((node) => node.findings.length);
  addSection(parent, "Findings", marked, (list, node) => addRow(list, node.name, node.findings[0].code, node));
  addSection(parent, "Outputs", box.nodes.flatMap((node) => node.outputs.filter(leaves)).sort(dataFirst), addLeaving);
  addSection(parent, "Inputs", [...entering].sort(dataFirst), addTensorRow);
}

/** @param {Element} parent @param {Tensor[]} tensors */
function describeEdge(parent, [first, ...others]) {
  add(parent, "h1", first.name);
  add(parent, "p", `edge · ${counted(1 + others.length, "tensor")}`, "op");
  addLeaving(parent, first);
  addSection(parent, "Also on this edge", others, addLeaving);
}

/**
 * Shows a selection in place of the summary.
 * @param {Selection | null} selection
 */
export function showDetails(selection) {
  const details = byId("details");
  const hadFocus = details.contains(document.activeElement) || byId("summary").contains(document.activeElement);
  details.replaceChildren();
  details.hidden = !selection;
  byId("summary").hidden = Boolean(selection);
  // What had the focus is gone, and the keyboard must not lose its place.
  if (hadFocus) byId(selection ? "details" : "graph").focus({ preventScroll: true });
  if (!selection) return;
  const back = add(details, "button", "← Summary");
  back.id = "back";
  back.onclick = () => select(null);
  const { box, tensors, isEdge } = selection;
  if (isEdge) describeEdge(details, tensors);
  else if (box.kind === "node") describeNode(details, box.nodes[0], tensors);
  else describeGroup(details, box);
  byId("panel").scrollTop = 0;
}
