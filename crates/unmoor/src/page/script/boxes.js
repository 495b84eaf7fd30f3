// The tree of boxes. A leaf is a node; a group is a scope of names, a loop, a branch or a part of one.

import { data, drawnNodes } from "./data.js";
import { entry } from "./dom.js";

/** @import { GraphNode } from "./data.js" */

/**
 * @typedef {object} Box
 * @property {"node" | "scope" | "loop" | "branch" | "part"} kind
 * @property {string} label
 * @property {string} name
 * @property {Box | null} parent
 * @property {Box[]} children
 * @property {GraphNode[]} nodes All that lie in it, in the order in which they run.
 * @property {boolean} isOpen
 */

const MAX_SCOPES = 32;
/** A graph of no more nodes starts with its loops and branches open. */
const FEW_NODES = 40;

/** @type {Map<Box, Map<string, Box>>} */
const scopesIn = new Map();
/** @type {Map<number, Box>} */
const regionBoxes = new Map();
/** @type {Map<GraphNode, Box>} */
const leaves = new Map();

/**
 * @param {Box["kind"]} kind
 * @param {string} label
 * @param {string} name
 * @param {Box | null} parent
 */
function addBox(kind, label, name, parent) {
  /** @type {Box} */
  const box = { kind, label, name, parent, children: [], nodes: [], isOpen: false };
  parent?.children.push(box);
  return box;
}

export const root = addBox("scope", "Model", "", null);

/**
 * The scopes of a name, without those that the loop or branch around it stands for.
 * @param {Box} container
 * @param {string} name
 */
function scopesOf(container, name) {
  const parts = name.split("/");
  const construct = container.kind === "part" ? container.parent : container;
  const implied = construct?.name.split("/") ?? [];
  let shared = 0;
  while (shared < parts.length - 1 && parts[shared] === implied[shared]) shared += 1;
  // A function's nodes repeat the last scope of their caller.
  if (container !== root && shared < parts.length - 1 && parts[shared] === implied.at(-1)) shared += 1;
  const end = Math.min(parts.length - 1, shared + MAX_SCOPES);
  return { prefix: parts.slice(0, shared), scopes: parts.slice(shared, end), label: parts.slice(end).join("/") };
}

/** @param {Box["kind"]} kind @param {string} name @param {number | null | undefined} region */
function addNamed(kind, name, region) {
  let parent = containerOf(region);
  const { prefix, scopes, label } = scopesOf(parent, name);
  for (const scope of scopes) {
    const outer = parent;
    prefix.push(scope);
    const siblings = entry(scopesIn, outer, () => new Map());
    parent = entry(siblings, scope, () => addBox("scope", scope, prefix.join("/"), outer));
  }
  return addBox(kind, label, name, parent);
}

/** @param {number | null | undefined} region @returns {Box} */
function containerOf(region) {
  if (region === null || region === undefined) return root;
  const { kind, name, parent } = data.regions[region];
  return entry(regionBoxes, region, () =>
    kind === "part" ? addBox(kind, name, name, containerOf(parent)) : addNamed(kind, name, parent),
  );
}

/**
 * A scope around just one box only lengthens that box's label.
 * @param {Box} box
 * @returns {Box}
 */
function withoutLoneScopes(box) {
  box.children = box.children.map(withoutLoneScopes);
  const [only] = box.children;
  if (box === root || box.kind !== "scope" || box.children.length > 1) return box;
  only.label = `${box.label}/${only.label}`;
  only.parent = box.parent;
  return only;
}

/**
 * The boxes from the root down to this one.
 * @param {Box} box
 */
export function pathTo(box) {
  const path = [box];
  while (path[0].parent) path.unshift(path[0].parent);
  return path;
}

/** @param {GraphNode} node */
export function boxOf(node) {
  return /** @type {Box} */ (leaves.get(node));
}

/**
 * The box that shows this one: itself, or the closed group that it lies in.
 * @param {Box} box
 */
export function shownAs(box) {
  return pathTo(box).find((own) => !own.isOpen) ?? box;
}

/**
 * Opens just the groups that the page starts with.
 * @param {Box} box
 */
export function openAsAtFirst(box = root) {
  // A scope that holds most of the model is only its name.
  const isMost = box.kind === "scope" && box.nodes.length > 0.6 * drawnNodes.length;
  const isSmallRegion = box.kind !== "scope" && box.kind !== "node" && drawnNodes.length <= FEW_NODES;
  box.isOpen = box === root || isMost || isSmallRegion;
  box.children.forEach((child) => openAsAtFirst(child));
}

for (const node of drawnNodes) leaves.set(node, addNamed("node", node.name, node.written.region));
withoutLoneScopes(root);
for (const node of drawnNodes) pathTo(boxOf(node)).forEach((box) => box.nodes.push(node));
openAsAtFirst();
