// Spells shapes, counts and long names, and measures text.

/** @import { Shape } from "./data.js" */

const MAX_CAPTION = 40;
const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
const numbers = new Intl.NumberFormat("en");

/** @param {Shape | null | undefined} shape */
export function showShape(shape) {
  return shape ? `[${shape.map((size) => size ?? "?").join(", ")}]` : "";
}

/** @param {{dtype?: string, shape?: Shape | null}} tensor */
export function showType({ dtype, shape }) {
  return joined([dtype, showShape(shape)], " ");
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${numbers.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {(string | number | false | null | undefined)[]} parts */
export function joined(parts, separator = " · ") {
  return parts.filter(Boolean).join(separator);
}

/** @param {string} text */
export function shorten(text) {
  return text.length > MAX_CAPTION ? `${text.slice(0, 17)}…${text.slice(-22)}` : text;
}

/**
 * The width of text in the graph.
 * @param {string} text
 * @param {number} pixels
 */
export function widthOf(text, pixels) {
  const font = `${pixels}px system-ui, sans-serif`;
  if (ruler.font !== font) ruler.font = font;
  return ruler.measureText(text).width;
}
