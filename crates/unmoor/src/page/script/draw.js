// Turns a layout into SVG.

import { classesOf, subtitleOf, titleOf } from "./captions.js";
import { addShape, entry } from "./dom.js";
import { LABEL_DROP, LABEL_HEIGHT } from "./grid.js";
import { TITLE_HEIGHT } from "./layout.js";
import { joined } from "./text.js";

/** @import { Box } from "./boxes.js" */
/** @import { Placed } from "./layout.js" */
/** @import { Wire } from "./wires.js" */

/**
 * @typedef {{x: number, y: number, width: number, height: number}} Area
 * @typedef {{element: SVGGElement, area: Area, handle: Area}} DrawnBox `handle` is what is clicked: of an open group, its title.
 *
 * @typedef {object} Picture
 * @property {Area} area
 * @property {Map<Box, DrawnBox>} boxes
 * @property {Map<Wire, Element[]>} wires
 * @property {Map<Element, Box | Wire>} targets What a click on an element means.
 */

/** @param {Picture} picture @param {Wire} wire @param {Element} element */
function noteWire(picture, wire, element) {
  picture.targets.set(element, wire);
  entry(picture.wires, wire, () => []).push(element);
}

/** @param {Picture} picture @param {Element} parent @param {Placed} group */
function drawRoutes(picture, parent, group) {
  for (const { wire, path, isBack, tip } of group.routes) {
    noteWire(picture, wire, addShape(parent, "path", { class: isBack ? "edge back" : "edge", d: path }));
    picture.targets.set(addShape(parent, "path", { class: "reach", d: path }), wire);
    if (tip) addShape(parent, "path", { class: "tip", d: `M${tip.join()}l-3.5,-6h7z` });
  }
}

/** @param {Picture} picture @param {Element} parent @param {Placed} placed */
function drawLabels(picture, parent, { labels, height }) {
  const y = height + LABEL_DROP;
  for (const { wire, text, x, width } of labels) {
    const label = addShape(parent, "g", { class: "shape" });
    addShape(label, "rect", { x: x - width / 2, y, width, height: LABEL_HEIGHT, rx: 4 });
    addShape(label, "text", { x, y: y + 11 }, text);
    noteWire(picture, wire, label);
  }
}

/** @param {Picture} picture @param {Element} parent @param {Placed} placed @param {Area} outer */
function drawBox(picture, parent, placed, outer) {
  const { box, width, height } = placed;
  const area = { x: outer.x + placed.x, y: outer.y + placed.y, width, height };
  const size = box.isOpen ? { width: placed.titleWidth, height: TITLE_HEIGHT } : { width, height };
  const rx = box.kind === "node" ? 4 : 12;
  const element = addShape(parent, "g", { class: classesOf(box), transform: `translate(${placed.x},${placed.y})` });
  addShape(element, "rect", { class: "frame", width, height, rx });
  picture.boxes.set(box, { element, area, handle: { ...area, ...size } });
  if (box.isOpen) drawChildren(picture, element, placed, area);

  const description = joined([box.name, box.kind === "node" ? box.nodes[0].op : box.kind]);
  const handle = addShape(element, "g", { class: "handle", role: "button", "aria-label": description });
  if (box.kind !== "node") handle.ariaExpanded = String(box.isOpen);
  addShape(addShape(handle, "rect", { class: "title", ...size, rx }), "title", {}, description);
  addShape(handle, "text", box.isOpen ? { x: 12, y: 17 } : { x: width / 2, y: 16 }, titleOf(box));
  if (!box.isOpen) addShape(handle, "text", { class: "detail", x: width / 2, y: 30 }, subtitleOf(box));
  picture.targets.set(handle, box);
  drawLabels(picture, element, placed);
}

/** @param {Picture} picture @param {Element} parent @param {Placed} group @param {Area} area */
function drawChildren(picture, parent, group, area) {
  drawRoutes(picture, parent, group);
  group.children.forEach((child) => drawBox(picture, parent, child, area));
}

/**
 * Replaces what a sheet shows.
 * @param {Element} sheet
 * @param {Placed} whole
 */
export function draw(sheet, whole) {
  const area = { x: 0, y: 0, width: whole.width, height: whole.height };
  /** @type {Picture} */
  const picture = { area, boxes: new Map(), wires: new Map(), targets: new Map() };
  sheet.replaceChildren();
  drawChildren(picture, sheet, whole, area);
  return picture;
}
