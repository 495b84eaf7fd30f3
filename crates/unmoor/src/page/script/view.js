// What the graph shows: which groups are open, what is selected, and what a search has found.

import { boxOf, openAsAtFirst, pathTo, root, shownAs } from "./boxes.js";
import { byId } from "./dom.js";
import { draw } from "./draw.js";
import { layOut } from "./layout.js";
import { bringIntoView, canvas, goTo, moveBy, onScreen, setExtent, showStart } from "./viewport.js";

/** @import { Box } from "./boxes.js" */
/** @import { GraphNode, Tensor } from "./data.js" */
/** @import { DrawnBox, Picture } from "./draw.js" */

/** @typedef {{box: Box, tensors: Tensor[], isEdge: boolean}} Selection A box, or the tensors that leave it by one edge. */

export const view = {
  /** @type {Picture} */
  picture: { area: { x: 0, y: 0, width: 1, height: 1 }, boxes: new Map(), wires: new Map(), targets: new Map() },
  /** @type {Selection | null} */
  selection: null,
  /** @type {GraphNode[]} */
  found: [],
  /** Called whenever the selection changes. */
  onSelect: () => {},
};

/** @param {Box} box */
export function drawnAs(box) {
  return /** @type {DrawnBox} */ (view.picture.boxes.get(shownAs(box)));
}

function markSelection() {
  const { selection, picture } = view;
  canvas.removeAttribute("aria-activedescendant");
  document.getElementById("selected")?.removeAttribute("id");
  canvas.querySelectorAll(".selected").forEach((element) => element.classList.remove("selected"));
  if (!selection) return;
  const { box, tensors, isEdge } = selection;
  if (!isEdge) {
    const { element } = drawnAs(box);
    element.classList.add("selected");
    element.querySelector(":scope > .handle")?.setAttribute("id", "selected");
    canvas.setAttribute("aria-activedescendant", "selected");
  }
  for (const [wire, elements] of picture.wires) {
    const isMeant = isEdge ? wire.tensors === tensors : wire.source === box || wire.targets.includes(box);
    if (isMeant) elements.forEach((element) => element.classList.add("selected"));
  }
}

/** @param {GraphNode[]} found */
export function markFound(found) {
  view.found = found;
  canvas.querySelectorAll(".found").forEach((element) => element.classList.remove("found"));
  found.forEach((node) => drawnAs(boxOf(node)).element.classList.add("found"));
}

function redraw() {
  view.picture = draw(byId("sheet"), layOut());
  setExtent(view.picture.area);
  markFound(view.found);
}

/** @param {Selection | null} selection */
export function select(selection) {
  view.selection = selection;
  markSelection();
  view.onSelect();
}

export function keepSelectionInView() {
  if (view.selection) bringIntoView(drawnAs(view.selection.box).handle);
}

/** @param {Box} box @param {Tensor[]} tensors Those of its outputs that are meant. */
export function selectBox(box, tensors = []) {
  select({ box, tensors, isEdge: false });
  keepSelectionInView();
}

/**
 * Opens or closes a group. Its title stays where it is in the window.
 * @param {Box} box
 */
export function toggle(box) {
  const before = onScreen(drawnAs(box).handle);
  box.isOpen = !box.isOpen;
  redraw();
  const after = onScreen(drawnAs(box).handle);
  moveBy(before.x - after.x, before.y - after.y);
  selectBox(box);
}

/**
 * Opens the groups around a box, and goes to it.
 * @param {Box} box
 * @param {Tensor[]} tensors
 */
export function reveal(box, tensors = []) {
  const closed = pathTo(box).filter((own) => own !== box && !own.isOpen);
  closed.forEach((own) => (own.isOpen = true));
  if (closed.length) redraw();
  selectBox(box, tensors);
  goTo(drawnAs(box).handle);
}

/** The box with which the model starts. */
export function firstBox() {
  const first = root.nodes.find((node) => node.outputs.some((tensor) => tensor.input)) ?? root.nodes[0];
  return shownAs(boxOf(first));
}

/** Goes back to the view that the page starts with. */
export function showOverview() {
  select(null);
  if (!root.nodes.length) return;
  openAsAtFirst();
  redraw();
  showStart(drawnAs(firstBox()).handle);
}
