// Starts the page, and joins its parts.

import { pathTo, root } from "./boxes.js";
import { data } from "./data.js";
import { showDetails } from "./details.js";
import { add, byId } from "./dom.js";
import { listenToGestures } from "./gestures.js";
import { ZOOM_STEP, listenToKeys } from "./keyboard.js";
import { setUpPanel, showPanel } from "./panel.js";
import { search } from "./search.js";
import { showSummary } from "./summary.js";
import { reveal, select, selectBox, showOverview, toggle, view } from "./view.js";
import { canvas, fit, zoomBy } from "./viewport.js";

function showBreadcrumb() {
  const breadcrumb = byId("breadcrumb");
  const hadFocus = breadcrumb.contains(document.activeElement);
  breadcrumb.replaceChildren();
  for (const box of pathTo(view.selection?.box ?? root)) {
    if (box !== root) add(breadcrumb, "span", "›").ariaHidden = "true";
    add(breadcrumb, "button", box.label).onclick = () => (box === root ? showOverview() : reveal(box));
  }
  breadcrumb.scrollLeft = breadcrumb.scrollWidth;
  if (hadFocus) canvas.focus();
}

/**
 * A click on the background only drops the selection.
 * @param {Element} element
 */
function clickOn(element) {
  const target = view.picture.targets.get(element.closest(".handle, .shape") ?? element);
  if (!target) return select(null);
  if ("kind" in target && target.kind !== "node") return toggle(target);
  if ("kind" in target) selectBox(target);
  else select({ box: target.source, tensors: target.tensors, isEdge: true });
  showPanel(true);
}

view.onSelect = () => {
  showDetails(view.selection);
  showBreadcrumb();
};
const searchField = /** @type {HTMLInputElement} */ (byId("search"));
searchField.oninput = () => search(searchField.value);
byId("zoom-in").onclick = () => zoomBy(ZOOM_STEP);
byId("zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
byId("fit").onclick = fit;
byId("overview").onclick = showOverview;
byId("empty").hidden = root.nodes.length > 0;
setUpPanel(!root.nodes.length || !data.report.converts);
listenToGestures(clickOn);
listenToKeys();
showSummary();
showOverview();
