// What the command wrote into the page, and the graph that it describes.

/**
 * @typedef {(number | string | null)[]} Shape
 * @typedef {{name: string, dtype: string, shape: Shape | null}} End
 * @typedef {{name: string, reason: string}} Likely
 * @typedef {{code: string, severity: "error" | "warning", place: string, cause: string, advice: string}} Finding
 * @typedef {{kind: "found", inputs: string[], outputs: string[]} | {kind: "none", reason: string | null} | {kind: "untried"}} Cut
 * @typedef {{kind: "loop" | "branch" | "part", name: string, parent: number | null}} Region
 *
 * @typedef {object} Report The JSON of `unmoor inspect --json`, as far as the page shows it.
 * @property {string} file
 * @property {string} format
 * @property {string | null} producer
 * @property {{count: number}} parameters
 * @property {boolean} converts
 * @property {End[]} inputs
 * @property {End[]} outputs
 * @property {End[]} tensors
 * @property {Likely[]} likely_outputs
 * @property {Finding[]} findings
 *
 * @typedef {object} WrittenTensor
 * @property {string} [name]
 * @property {string} [dtype]
 * @property {Shape} [shape]
 * @property {string} [value] The elements of a small constant.
 * @property {string} [input] Its name as an input of the model.
 * @property {boolean} [is_data] Whether it flows from the inputs, and is more than their sizes.
 * @property {boolean} [as_output] Whether `--outputs` takes it.
 * @property {boolean} [as_input] Whether `--inputs` takes it.
 * @property {boolean} [needs_shape] Whether `--inputs` must then give its shape.
 *
 * @typedef {object} WrittenNode
 * @property {string} name
 * @property {string} op
 * @property {number} attributes
 * @property {[number, number][]} [inputs]
 * @property {WrittenTensor[]} outputs
 * @property {number} [region]
 * @property {boolean} [is_stored] Whether it is a constant or a variable, which is not drawn.
 * @property {boolean} [is_unnamed] Whether no option reaches it.
 * @property {number[]} [weights]
 * @property {number} [parameters]
 *
 * @typedef {object} Written
 * @property {Report} report
 * @property {WrittenNode[]} nodes
 * @property {[string, string][][]} attributes
 * @property {Region[]} regions
 * @property {[string, number, number][]} outputs
 * @property {number[][]} marks
 * @property {{before: Cut[], of_node: Record<number, number | undefined>, after: Cut | null, likely: string[]}} cuts
 * @property {{inputs: Record<string, string>, outputs: string[]}} kept
 *
 * @typedef {WrittenTensor & {name: string, node: GraphNode, index: number, outputNames: string[], readers: GraphNode[]}} Tensor
 *
 * @typedef {object} GraphNode
 * @property {number} position
 * @property {string} name
 * @property {string} op
 * @property {WrittenNode} written
 * @property {Tensor[]} inputs
 * @property {Tensor[]} outputs
 * @property {number} parameters
 * @property {Finding[]} findings
 */

/** @type {Written} */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** @param {WrittenNode} written @param {number} position */
function toNode(written, position) {
  const { name, op, parameters = 0 } = written;
  /** @type {GraphNode} */
  const node = { position, name, op, written, parameters, inputs: [], outputs: [], findings: [] };
  node.outputs = written.outputs.map((own, index) => ({
    name: `${name}:0`,
    ...own,
    node,
    index,
    outputNames: [],
    readers: [],
  }));
  return node;
}

export const nodes = data.nodes.map(toNode);
export const drawnNodes = nodes.filter((node) => !node.written.is_stored);
export const modelOutputs = data.outputs.map(([, node, index]) => nodes[node].outputs[index]);

for (const node of nodes) {
  node.inputs = (node.written.inputs ?? []).map(([source, index]) => nodes[source].outputs[index]);
  new Set(node.inputs).forEach((tensor) => tensor.readers.push(node));
}
data.outputs.forEach(([name], at) => modelOutputs[at].outputNames.push(name));
data.marks.forEach((marked, at) => marked.forEach((node) => nodes[node].findings.push(data.report.findings[at])));

/**
 * The tensors that a node reads from other drawn nodes.
 * @param {GraphNode} node
 */
export function drawnInputs(node) {
  return node.inputs.filter((tensor) => !tensor.node.written.is_stored);
}

/**
 * Every name under which the command prints a tensor.
 * @param {Tensor} tensor
 */
export function namesOf(tensor) {
  return [tensor.name, ...tensor.outputNames, ...(tensor.input ? [tensor.input] : [])];
}

/**
 * Sorts tensors so that the first says most of an edge: data before sizes and constants, then the
 * one with more axes, then the later.
 * @param {Tensor} a
 * @param {Tensor} b
 */
export function dataFirst(a, b) {
  const isReal = (/** @type {Tensor} */ tensor) => Number(tensor.dtype?.startsWith("float") ?? true);
  const axes = (/** @type {Tensor} */ tensor) => tensor.shape?.length ?? 1;
  const byKind = Number(b.is_data ?? false) - Number(a.is_data ?? false) || isReal(b) - isReal(a);
  return byKind || axes(b) - axes(a) || b.node.position - a.node.position || a.index - b.index;
}
