
"use strict";
// Lays out a tree of scopes. The children of each open scope form a graph of their own, in rows.

const BOX_HEIGHT = 38, ROW_GAP = 30, COLUMN_GAP = 16, PADDING = 14, TITLE_HEIGHT = 24, LANE = 6;

function scopeTree(nodes) {
  const make = (label, parent) => ({ label, parent, children: new Map(), edges: new Map(), nodes: [], open: false });
  const root = make("", null);
  for (const [position, node] of nodes.entries()) {
    const parts = node.name.split("/", 32);
    let box = root;
    parts.forEach((part, depth) => {
      // A node and a scope can have one name.
      const key = depth < parts.length - 1 ? part + "/" : node.name;
      if (!box.children.has(key)) box.children.set(key, make(part, box));
      box = box.children.get(key);
      box.nodes.push(node);
    });
    Object.assign(node, { box, position });
  }
  for (const node of nodes) {
    for (const source of node.inputs.map((position) => nodes[position])) {
      const [from, to] = [source.box, node.box].map(pathTo);
      const depth = from.findIndex((box, at) => box !== to[at]);
      if (depth > 0 && to[depth]) to[depth].edges.set(from[depth], source);
    }
  }
  return root;
}

function pathTo(box) {
  const path = [];
  for (; box; box = box.parent) path.unshift(box);
  return path;
}

// Puts the children in rows, with a lane through each row that an edge passes.
function arrange(children) {
  const rows = [], routes = [], lanes = new Map();
  const place = (item, row) => { item.row = row; (rows[row] ??= []).push(item); return item; };
  children.forEach((box) => { box.row = undefined; });
  for (const box of children) {
    box.row = Math.max(-1, ...[...box.edges.keys()].map((source) => source.row ?? -1)) + 1;
  }
  // What reads nothing stands just above its first reader, not at the top.
  const firstReader = new Map();
  for (const box of children) {
    for (const source of box.edges.keys()) firstReader.set(source, Math.min(box.row, firstReader.get(source) ?? Infinity));
  }
  for (const box of children) {
    place(box, box.edges.size ? box.row : Math.max(0, (firstReader.get(box) ?? 0) - 1)).above = [];
  }
  for (const box of children) {
    for (const [source, tensor] of box.edges) {
      // Edges from one source share their lanes.
      if (!lanes.has(source)) lanes.set(source, [source]);
      const lane = lanes.get(source);
      while (source.row + lane.length < box.row) {
        lane.push(place({ width: LANE, height: 0, above: [lane.at(-1)] }, source.row + lane.length));
      }
      const stops = lane.slice(0, Math.max(1, box.row - source.row));
      if (source.row < box.row) box.above.push(stops.at(-1));
      routes.push({ stops: [...stops, box], tensor });
    }
  }
  return { rows: rows.filter(Boolean), routes };
}

function layOut(box, widthOf) {
  [box.width, box.height] = [widthOf(box), BOX_HEIGHT];
  if (!box.open) return;
  const children = [...box.children.values()];
  children.forEach((child) => layOut(child, widthOf));
  const { rows, routes } = arrange(children);
  let top = TITLE_HEIGHT, left = 0, right = 0;
  for (const row of rows) {
    // Each item wants to be under what it reads. Those in each other's way move apart evenly.
    row.forEach((item) => { item.wanted = item.above.reduce((sum, above) => sum + above.x / item.above.length, 0); });
    row.sort((a, b) => a.wanted - b.wanted);
    let edge = -Infinity;
    for (const item of row) {
      item.x = Math.max(item.wanted, edge + item.width / 2);
      edge = item.x + item.width / 2 + COLUMN_GAP;
    }
    const boxes = row.some((item) => item.height) ? row.filter((item) => item.height) : row;
    const drift = boxes.reduce((sum, item) => sum + (item.x - item.wanted * 0.5) / boxes.length, 0);
    const height = row.reduce((most, item) => Math.max(most, item.height), 0);
    row.forEach((item) => Object.assign(item, { x: item.x - drift, y: top, rowEnd: top + height }));
    for (const [at, item] of row.entries()) {
      // A lane runs straight on where there is room.
      const bound = (other, side) => (other ? other.x + side * (COLUMN_GAP + (other.width + LANE) / 2) : -side * Infinity);
      if (!item.height) item.x = Math.min(bound(row[at + 1], -1), Math.max(bound(row[at - 1], 1), item.wanted));
      [left, right] = [Math.min(left, item.x - item.width / 2), Math.max(right, item.x + item.width / 2)];
    }
    top += height + ROW_GAP;
  }
  box.width = Math.max(box.width, right - left + 2 * PADDING);
  box.height = top - ROW_GAP + PADDING;
  rows.flat().forEach((item) => { item.x += box.width / 2 - (left + right) / 2; });
  box.routes = routes;
}
