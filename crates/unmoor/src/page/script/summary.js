// What the command's report says: the figures, the findings and the ends of the model.

import { addOption } from "./copying.js";
import { data, drawnNodes, namesOf, nodes } from "./data.js";
import { add, byId } from "./dom.js";
import { addFinding, addList, addRow, addSection } from "./links.js";
import { spellOptions } from "./options.js";
import { counted, joined, showType } from "./text.js";

/** @import { End, Finding, Likely, Tensor } from "./data.js" */

const FEW_PLACES = 3;

/** @param {Element} parent @param {Finding} finding @param {number[]} marked */
function addPlacedFinding(parent, finding, marked) {
  addFinding(parent, finding, (card) => {
    const isPlain = marked.length === 1 && finding.place.startsWith(nodes[marked[0]].name);
    if (!isPlain) addRow(card, finding.place, "");
    addList(
      card,
      marked,
      (list, at) => addRow(list, isPlain ? finding.place : nodes[at].name, "", nodes[at]),
      FEW_PLACES,
    );
  });
}

export function showSummary() {
  const { report } = data;
  document.title = report.file;
  byId("file").textContent = report.file;
  if (report.findings.length) byId("fold").textContent += ` (${counted(report.findings.length, "finding")})`;
  const verdict = report.format !== "onnx" && (report.converts ? "converts to ONNX" : "does not convert");
  byId("about").textContent = joined([
    report.format,
    report.producer,
    counted(report.parameters.count, "parameter"),
    verdict,
  ]);

  const tensors = drawnNodes.flatMap((node) => node.outputs);
  /** @type {Map<string, Tensor>} */
  const named = new Map(tensors.flatMap((tensor) => namesOf(tensor).map((name) => [name, tensor])));
  const inputs = new Map(tensors.map((tensor) => [tensor.input, tensor]));
  const outputs = new Map(tensors.flatMap((tensor) => tensor.outputNames.map((name) => [name, tensor])));

  const addEnd =
    (/** @type {Map<string | undefined, Tensor>} */ known) => (/** @type {Element} */ list, /** @type {End} */ end) => {
      const tensor = known.get(end.name);
      addRow(list, end.name, showType(end), tensor?.node, tensor);
    };
  const addLikely = (/** @type {Element} */ list, /** @type {Likely} */ { name, reason }) => {
    const tensor = named.get(name);
    addRow(list, name, reason, tensor?.node, tensor);
    if (data.cuts.likely.includes(name)) addOption(list, spellOptions({ inputs: [], outputs: [name] }));
  };
  const findings = [...report.findings.entries()];
  addSection(byId("findings"), "Findings", findings, (list, [at, finding]) =>
    addPlacedFinding(list, finding, data.marks[at]),
  );
  addSection(byId("likely"), "Likely outputs", report.likely_outputs, addLikely);
  addSection(byId("ends"), "Inputs", report.inputs, addEnd(inputs));
  addSection(byId("ends"), "Outputs", report.outputs, addEnd(outputs));
  addSection(byId("ends"), "Tensors", report.tensors, addEnd(new Map()));
  if (!drawnNodes.length && report.converts)
    add(byId("empty"), "span", " With its calls written out, it is too large.");
}
