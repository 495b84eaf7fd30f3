// Folds and unfolds the panel. In a narrow window it lies under the graph, and starts folded.

import { byId } from "./dom.js";
import { keepSelectionInView } from "./view.js";

/** As in the style sheet. */
const narrow = matchMedia("(max-width: 720px)");

/** @param {boolean} isShown */
export function showPanel(isShown) {
  const isUnfolding = isShown && byId("panel").hidden;
  byId("panel").hidden = !isShown;
  byId("fold").ariaExpanded = String(isShown);
  if (isUnfolding) keepSelectionInView();
}

/** @param {boolean} isUrgent Whether the panel says more than the graph can. */
export function setUpPanel(isUrgent) {
  showPanel(isUrgent || !narrow.matches);
  narrow.onchange = () => showPanel(!narrow.matches);
  byId("fold").onclick = () => showPanel(Boolean(byId("panel").hidden));
}
