// Puts the children of a group into rows, so that edges lead down wherever they can.

/** @import { Box } from "./boxes.js" */

/**
 * When a box first works on data. Constants may be made long before.
 * @param {Box} box
 */
function startOf(box) {
  const working = box.nodes.find((node) => node.outputs.some((tensor) => tensor.is_data));
  return (working ?? box.nodes[0]).position;
}

/**
 * Each box after those that it reads. In a cycle, the one that starts first comes first.
 * @param {Box[]} boxes
 * @param {Map<Box, Box[]>} readers
 */
function inReadingOrder(boxes, readers) {
  const waiting = new Map(boxes.map((box) => [box, 0]));
  for (const reader of [...readers.values()].flat()) waiting.set(reader, (waiting.get(reader) ?? 0) + 1);
  const starts = new Map(boxes.map((box) => [box, startOf(box)]));
  const byStart = boxes.toSorted((a, b) => (starts.get(a) ?? 0) - (starts.get(b) ?? 0));
  const order = new Set(byStart.filter((box) => !waiting.get(box)));
  let earliest = 0;
  const unblock = () => {
    while (order.has(byStart[earliest])) earliest += 1;
    if (earliest < byStart.length) order.add(byStart[earliest]);
  };
  if (!order.size) unblock();
  let visited = 0;
  // A set's loop also visits what is added meanwhile.
  for (const box of order) {
    for (const reader of readers.get(box) ?? []) {
      waiting.set(reader, (waiting.get(reader) ?? 0) - 1);
      if (!waiting.get(reader)) order.add(reader);
    }
    visited += 1;
    if (visited === order.size) unblock();
  }
  return [...order];
}

/**
 * The row of each box, from 1.
 * @param {Box[]} boxes
 * @param {Map<Box, Box[]>} readers
 * @param {Set<Box>} fedFromOutside
 */
export function assignRows(boxes, readers, fedFromOutside) {
  const order = inReadingOrder(boxes, readers);
  const places = new Map(order.map((box, at) => [box, at]));
  const below = (/** @type {Box} */ box) =>
    (readers.get(box) ?? []).filter((own) => (places.get(own) ?? 0) > (places.get(box) ?? 0));
  const rows = new Map(order.map((box) => [box, 1]));
  const rowOf = (/** @type {Box} */ box) => rows.get(box) ?? 1;
  const followsData = new Set(fedFromOutside);
  for (const box of order) {
    const givesData = box.nodes.some((node) => node.outputs.some((tensor) => tensor.is_data));
    for (const reader of below(box)) {
      rows.set(reader, Math.max(rowOf(reader), rowOf(box) + 1));
      if (givesData) followsData.add(reader);
    }
  }
  // What reads no data stands just above its first reader, not at the top.
  for (const box of order.toReversed()) {
    const firstReader = below(box).reduce((least, reader) => Math.min(least, rowOf(reader)), Infinity);
    if (!followsData.has(box) && firstReader < Infinity) rows.set(box, firstReader - 1);
  }
  return rows;
}
