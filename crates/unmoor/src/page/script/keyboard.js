// The keys of the graph and of the search.

import { root } from "./boxes.js";
import { byId } from "./dom.js";
import { showPanel } from "./panel.js";
import { drawnAs, firstBox, select, selectBox, showOverview, toggle, view } from "./view.js";
import { canvas, fit, moveBy, zoomBy } from "./viewport.js";

/** @import { Box } from "./boxes.js" */

export const ZOOM_STEP = 1.25;
const PAN_PIXELS = 80;

/** @type {Record<string, [number, number] | undefined>} */
const DIRECTIONS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

/**
 * The nearest box in the next row up or down.
 * @param {Box} box
 * @param {number} down
 */
function neighbour(box, down) {
  const from = drawnAs(box).handle;
  let best = { box, cost: Infinity };
  for (const [other, { handle }] of view.picture.boxes) {
    const x = handle.x + handle.width / 2 - from.x - from.width / 2;
    const y = handle.y - from.y;
    // The next row comes first, so that no box is out of reach.
    const cost = Math.abs(y) * 1e6 + Math.abs(x);
    if (y * down > 0 && cost < best.cost) best = { box: other, cost };
  }
  return best.box;
}

/**
 * The next box to the left or right.
 * @param {Box} box
 * @param {number} right
 */
function across(box, right) {
  const from = drawnAs(box).handle;
  const inRow = [...view.picture.boxes].filter(
    ([, { handle }]) => handle.y === from.y && (handle.x - from.x) * right > 0,
  );
  inRow.sort(([, a], [, b]) => (a.handle.x - b.handle.x) * right);
  return inRow[0]?.[0] ?? box;
}

/** @param {Box} box */
function activate(box) {
  if (box.kind === "node") focusInPanel("details");
  else toggle(box);
}

/** @param {Box | null | undefined} group */
function goUp(group) {
  if (group && group !== root) selectBox(group);
  else select(null);
}

/** @param {KeyboardEvent} event @returns {boolean} Whether the key meant something. */
function pressInGraph({ key, shiftKey }) {
  const box = view.selection?.box;
  const direction = DIRECTIONS[key];
  if (!root.nodes.length) return false;
  if (direction && shiftKey) moveBy(-direction[0] * PAN_PIXELS, -direction[1] * PAN_PIXELS);
  else if (direction && box) selectBox(direction[1] ? neighbour(box, direction[1]) : across(box, direction[0]));
  else if (direction) selectBox(firstBox());
  else if ((key === "Enter" || key === " ") && box) activate(box);
  else if (key === "Escape") goUp(box?.parent);
  else return false;
  return true;
}

/** @param {string} id */
function focusInPanel(id) {
  showPanel(true);
  byId(id).focus();
}

/** @type {Record<string, (() => void) | undefined>} */
const SHORTCUTS = {
  "/": () => focusInPanel("search"),
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  f: fit,
  o: showOverview,
  g: () => canvas.focus(),
  d: () => focusInPanel(view.selection ? "details" : "summary"),
};

/**
 * Arrows lead from the search field through its hits, and Enter takes the first.
 * @param {KeyboardEvent} event
 */
function pressInSearch({ key, target }) {
  const stops = [byId("search"), ...byId("matches").querySelectorAll("button")];
  const at = stops.findIndex((stop) => stop === target);
  if (key === "Enter" && at === 0) stops[1]?.click();
  else if (key === "ArrowDown") stops[at + 1]?.focus();
  else if (key === "ArrowUp") stops[at - 1]?.focus();
  else if (key === "Escape") canvas.focus();
  else return false;
  return true;
}

/** @param {KeyboardEvent} event */
function press(event) {
  const target = /** @type {Element} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey) return false;
  if (target.closest("#search, #matches") && pressInSearch(event)) return true;
  if (target.id === "search") return false;
  if ((target === canvas || target === document.body) && pressInGraph(event)) return true;
  const shortcut = event.key === "Escape" ? SHORTCUTS.g : SHORTCUTS[event.key.toLowerCase()];
  shortcut?.();
  return Boolean(shortcut);
}

export function listenToKeys() {
  document.addEventListener("keydown", (event) => {
    if (press(event)) event.preventDefault();
  });
}
