// Dragging, pinching, scrolling and clicking on the graph.

import { canvas, moveBy, zoomBy } from "./viewport.js";

/** A pointer that moves less than this still clicks. */
const CLICK_PIXELS = 5;
const PIXELS_PER_LINE = 16;

/** @type {Map<number, {x: number, y: number}>} */
const pointers = new Map();
let travelled = 0;

/** @param {MouseEvent} event */
function pointOf({ clientX, clientY }) {
  const { left, top } = canvas.getBoundingClientRect();
  return { x: clientX - left, y: clientY - top };
}

/** @param {PointerEvent} event */
function drag(event) {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  const now = pointOf(event);
  const other = [...pointers.values()].find((point) => point !== before);
  pointers.set(event.pointerId, now);
  travelled += Math.hypot(now.x - before.x, now.y - before.y);
  canvas.classList.toggle("dragged", travelled >= CLICK_PIXELS);
  if (!other) return moveBy(now.x - before.x, now.y - before.y);
  const span = (/** @type {typeof now} */ point) => Math.max(1, Math.hypot(point.x - other.x, point.y - other.y));
  zoomBy(span(now) / span(before), other.x, other.y);
}

/** @param {PointerEvent} event */
function release(event) {
  pointers.delete(event.pointerId);
  canvas.classList.remove("dragged");
}

/**
 * A touchpad's pinch arrives as the wheel with Ctrl.
 * @param {WheelEvent} event
 */
function turnWheel(event) {
  event.preventDefault();
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_LINE;
  if (!event.ctrlKey && !event.metaKey) return moveBy(-event.deltaX * unit, -event.deltaY * unit);
  const { x, y } = pointOf(event);
  const turn = Math.max(-30, Math.min(30, event.deltaY * unit));
  zoomBy(2 ** (-turn / 100), x, y);
}

/** @param {(target: Element) => void} click */
export function listenToGestures(click) {
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    if (!pointers.size) travelled = 0;
    pointers.set(event.pointerId, pointOf(event));
  });
  window.addEventListener("pointermove", drag);
  window.addEventListener("pointerup", release);
  window.addEventListener("pointercancel", release);
  canvas.addEventListener("wheel", turnWheel, { passive: false });
  canvas.addEventListener("click", (event) => {
    if (travelled < CLICK_PIXELS) click(/** @type {Element} */ (event.target));
    travelled = 0;
  });
}
