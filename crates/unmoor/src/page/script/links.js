// The rows of the panel, which lead to nodes.

import { boxOf } from "./boxes.js";
import { add } from "./dom.js";
import { reveal } from "./view.js";

/** @import { Finding, GraphNode, Tensor } from "./data.js" */

/** A long list grows by so many rows at a time. */
const ROWS_AT_ONCE = 200;

/**
 * A row with a second line. It is a link if its node is drawn.
 * @param {Element} parent
 * @param {string} text
 * @param {string} note
 * @param {GraphNode} [node]
 * @param {Tensor} [tensor]
 */
export function addRow(parent, text, note, node, tensor) {
  const isLink = node && !node.written.is_stored;
  const row = add(parent, isLink ? "button" : "div", "", "row");
  add(row, "span", text, "name");
  if (note) add(row, "span", note, "quiet");
  if (isLink) row.onclick = () => reveal(boxOf(node), tensor ? [tensor] : []);
}

/**
 * Lists items, with a button for more where there are many.
 * @template Item
 * @param {Element} parent
 * @param {Item[]} items
 * @param {(list: HTMLElement, item: Item) => void} addItem
 */
export function addList(parent, items, addItem, atFirst = ROWS_AT_ONCE) {
  const list = add(parent, "div", "", "list");
  items.slice(0, atFirst).forEach((item) => addItem(list, item));
  let shown = atFirst;
  if (shown >= items.length) return;
  const more = add(parent, "button", `Show more (${items.length - shown} left)`, "more");
  more.onclick = () => {
    const next = list.children.length;
    items.slice(shown, shown + ROWS_AT_ONCE).forEach((item) => addItem(list, item));
    shown += ROWS_AT_ONCE;
    more.textContent = `Show more (${items.length - shown} left)`;
    if (shown >= items.length) more.remove();
    /** @type {HTMLElement} */ (list.children[next]).focus();
  };
}

/**
 * The same under a heading, unless there are no items.
 * @template Item
 * @param {Element} parent
 * @param {string} title
 * @param {Item[]} items
 * @param {(list: HTMLElement, item: Item) => void} addItem
 */
export function addSection(parent, title, items, addItem) {
  if (!items.length) return;
  const section = add(parent, "section");
  section.ariaLabel = title;
  add(section, "h2", title);
  addList(section, items, addItem);
}

/**
 * @param {Element} parent
 * @param {Finding} finding
 * @param {(card: HTMLElement) => void} addPlace
 */
export function addFinding(parent, { code, severity, cause, advice }, addPlace = () => {}) {
  const card = add(parent, "div", "", `finding ${severity}`);
  add(card, "strong", `${severity}: ${code}`);
  addPlace(card);
  add(card, "p", `${cause.charAt(0).toUpperCase()}${cause.slice(1)}. ${advice}`);
}
