// An option with a button that copies it.

import { add, byId } from "./dom.js";

const MESSAGE_MILLISECONDS = 2500;
let hiding = 0;

/** @param {string} text */
function tell(text) {
  const message = byId("message");
  message.textContent = text;
  message.hidden = false;
  clearTimeout(hiding);
  hiding = setTimeout(() => (message.hidden = true), MESSAGE_MILLISECONDS);
}

/** @param {HTMLElement} code */
async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    tell("Copied");
  } catch {
    getSelection()?.selectAllChildren(code);
    tell("The browser did not allow that. The option is selected, so copy it yourself.");
  }
}

/** @param {Element} parent @param {string} option */
export function addOption(parent, option) {
  const row = add(parent, "div", "", "option");
  const code = add(row, "code", option);
  const button = add(row, "button", "Copy");
  button.ariaLabel = `Copy ${option}`;
  button.onclick = () => copy(code);
}
