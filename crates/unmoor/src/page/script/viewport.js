// Which part of the picture the window shows.

import { byId } from "./dom.js";

/** @import { Area } from "./draw.js" */

const MAX_ZOOM = 4;
/** Below this, names cannot be read. */
const READABLE_ZOOM = 0.6;
const MARGIN = 16;
/** So much of the picture always stays in the window. */
const KEPT_PIXELS = 60;

export const canvas = byId("graph");
const camera = { x: 0, y: 0, zoom: 1 };
let extent = { x: 0, y: 0, width: 1, height: 1 };

/** @param {number} value @param {number} least @param {number} most */
function clamp(value, least, most) {
  return Math.min(most, Math.max(least, value));
}

/** @param {Area} area */
function zoomToHold({ width, height }) {
  return Math.min((canvas.clientWidth - 2 * MARGIN) / width, (canvas.clientHeight - 2 * MARGIN) / height);
}

/** @param {Area} area */
export function setExtent(area) {
  extent = area;
}

/** @param {number} x @param {number} y */
export function moveBy(x, y) {
  camera.x = clamp(camera.x + x, KEPT_PIXELS - extent.width * camera.zoom, canvas.clientWidth - KEPT_PIXELS);
  camera.y = clamp(camera.y + y, KEPT_PIXELS - extent.height * camera.zoom, canvas.clientHeight - KEPT_PIXELS);
  byId("sheet").setAttribute("transform", `translate(${camera.x},${camera.y}) scale(${camera.zoom})`);
}

/**
 * Zooms so that a point of the window keeps what it shows.
 * @param {number} factor
 */
export function zoomBy(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const zoom = clamp(camera.zoom * factor, Math.min(0.2, zoomToHold(extent), camera.zoom), MAX_ZOOM);
  const change = zoom / camera.zoom;
  camera.zoom = zoom;
  moveBy((x - camera.x) * (1 - change), (y - camera.y) * (1 - change));
}

/**
 * Where an area of the picture lies in the window.
 * @param {Area} area
 * @returns {Area}
 */
export function onScreen({ x, y, width, height }) {
  const { zoom } = camera;
  return { x: camera.x + x * zoom, y: camera.y + y * zoom, width: width * zoom, height: height * zoom };
}

/** @param {Area} area */
function centre(area) {
  const { x, y, width, height } = onScreen(area);
  moveBy((canvas.clientWidth - width) / 2 - x, (canvas.clientHeight - height) / 2 - y);
}

/** Shows all of the picture. */
export function fit() {
  camera.zoom = Math.min(1, zoomToHold(extent));
  centre(extent);
}

/**
 * Shows all of the picture if it can then be read, and otherwise its top.
 * @param {Area} first
 */
export function showStart(first) {
  if (zoomToHold(extent) >= READABLE_ZOOM) return fit();
  camera.zoom = clamp(zoomToHold({ ...extent, height: 1 }), READABLE_ZOOM, 1);
  const isNarrow = extent.width * camera.zoom <= canvas.clientWidth;
  centre(isNarrow ? extent : first);
  moveBy(0, MARGIN - onScreen(first).y);
}

/**
 * How far to move a span so that it lies in the window, or at least its start does.
 * @param {number} start
 * @param {number} size
 * @param {number} room
 */
function shortfall(start, size, room) {
  return Math.max(MARGIN - start, Math.min(0, room - MARGIN - start - size));
}

/**
 * Moves no further than it takes to show an area.
 * @param {Area} area
 */
export function bringIntoView(area) {
  const { x, y, width, height } = onScreen(area);
  moveBy(shortfall(x, width, canvas.clientWidth), shortfall(y, height, canvas.clientHeight));
}

/**
 * Puts an area in the middle, large enough to read.
 * @param {Area} area
 */
export function goTo(area) {
  if (camera.zoom < READABLE_ZOOM) camera.zoom = 1;
  centre(area);
}
