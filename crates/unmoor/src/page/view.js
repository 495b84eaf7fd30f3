
// Draws the page. Names from the model only ever become textContent.

const { report, nodes } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const root = scopeTree(nodes), graph = byId("graph"), main = graph.parentElement;
const showShape = (shape) => (shape ? `[${shape.map((size) => size ?? "?").join(", ")}]` : "");
let found = new Set(), zoom = 1;

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.textContent = text;
  return parent.appendChild(element);
}

function copyOption(node) {
  const isGraph = ["saved_model", "graphdef", "checkpoint"].includes(report.format);
  const name = isGraph ? `${node.name}:0` : node.name;
  const quoted = /^[\w./:-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`;
  const option = `${node.is_input ? "--inputs" : "--outputs"} ${quoted}`;
  navigator.clipboard?.writeText(option).catch(() => {});
  Object.assign(byId("copied"), { textContent: option, hidden: false });
}

const shorten = (text) => (text.length > 44 ? `${text.slice(0, 20)}…${text.slice(-23)}` : text);
const isScope = (box) => box.nodes.length > 1 || (box.children.size > 0 && box.open);

function captions(box) {
  const weights = box.nodes.reduce((sum, node) => sum + node.parameters, 0);
  const main = box.nodes.reduce((best, node) => (node.parameters >= best.parameters ? node : best));
  const outputs = box.nodes.flatMap((node) => node.outputs);
  const details = [main.kind, weights && `${weights.toLocaleString("en")} weights`, outputs.length && `→ ${outputs.join(", ")}`];
  return [(isScope(box) ? (box.open ? "− " : "+ ") : "") + shorten(box.label), shorten(details.filter(Boolean).join(" · "))];
}

function classes(box) {
  const any = (test) => !box.open && box.nodes.some(test);
  const flags = {
    box: true,
    scope: isScope(box),
    open: box.open,
    weighted: any((node) => node.parameters),
    input: any((node) => node.is_input),
    output: any((node) => node.outputs.length),
    warning: any((node) => node.severity === "warning"),
    error: any((node) => node.severity === "error"),
    found: any((node) => found.has(node)),
  };
  return Object.keys(flags).filter((name) => flags[name]).join(" ");
}

function drawRoutes(parent, box) {
  for (const { stops } of box.routes) {
    const [first, last] = [stops[0], stops.at(-1)];
    let path = `M${first.x},${first.y + first.height}V${first.rowEnd}`, from = first;
    for (const stop of stops.slice(1)) {
      const middle = (from.rowEnd + stop.y) / 2;
      path += `C${from.x},${middle} ${stop.x},${middle} ${stop.x},${stop.y}` + (stop === last ? "" : `V${stop.rowEnd}`);
      from = stop;
    }
    add(parent, "path", { class: "edge", d: path });
    add(parent, "path", { class: "tip", d: `M${last.x},${last.y}l-3.5,-6h7z` });
  }
  // After the edges, so that none crosses a label. Of several tensors that leave a scope, the last is named.
  const inOrder = box.routes.toSorted((a, b) => a.tensor.position - b.tensor.position);
  for (const [first, tensor] of new Map(inOrder.map(({ stops, tensor }) => [stops[0], tensor]))) {
    const label = add(parent, "text", { class: "shape", x: first.x + 8, y: first.y + first.height + 14 }, showShape(tensor.shape));
    label.onclick = (event) => { event.stopPropagation(); copyOption(tensor); };
  }
}

function drawChildren(parent, scope) {
  drawRoutes(parent, scope);
  for (const box of scope.children.values()) {
    const group = add(parent, "g", { class: classes(box), transform: `translate(${box.x - box.width / 2},${box.y})` });
    const [title, detail] = captions(box), last = box.nodes.at(-1);
    add(add(group, "rect", { width: box.width, height: box.height }), "title", {}, `${last.name} ${showShape(last.shape)}`);
    add(group, "text", { x: box.width / 2, y: 16 }, title);
    if (box.open) drawChildren(group, box);
    else add(group, "text", { class: "detail", x: box.width / 2, y: 30 }, detail);
    group.onclick = (event) => {
      event.stopPropagation();
      if (!isScope(box)) return copyOption(last);
      box.open = !box.open;
      draw();
    };
  }
}

function draw() {
  layOut(root, (box) => (box === root ? 0 : 24 + 7 * Math.max(...captions(box).map((text) => text.length))));
  const width = root.width + 120;
  graph.replaceChildren();
  Object.entries({ viewBox: `-60 0 ${width} ${root.height}`, width: width * zoom, height: root.height * zoom })
    .forEach(([name, value]) => graph.setAttribute(name, value));
  drawChildren(graph, root);
}

function reveal(node) {
  pathTo(node.box.parent).forEach((box) => { box.open = true; });
  found = new Set([node]);
  draw();
  graph.querySelector(".found").scrollIntoView({ block: "center", inline: "center" });
}

function link(parent, text, node) {
  add(parent, node ? "button" : "p", {}, text).onclick = node && (() => reveal(node));
}

function describe() {
  document.title = byId("file").textContent = report.file;
  const verdict = report.converts ? "converts to ONNX" : "does not convert";
  const about = [report.format, report.producer, `${report.parameters.count.toLocaleString("en")} parameters`, verdict];
  byId("about").textContent = about.filter(Boolean).join(" · ");
  const named = new Map(nodes.flatMap((node) => [node.name, `${node.name}:0`, ...node.outputs].map((name) => [name, node])));
  const lists = { Inputs: report.inputs, Outputs: report.outputs, "Likely outputs": report.likely_outputs, Tensors: report.tensors };
  for (const [title, tensors] of Object.entries(lists).filter(([, tensors]) => tensors.length)) {
    add(byId("ends"), "h2", {}, title);
    for (const { name, dtype, shape, reason } of tensors) {
      link(byId("ends"), `${name}: ${reason ?? `${dtype} ${showShape(shape)}`}`, named.get(name));
    }
  }
  if (report.findings.length) add(byId("findings"), "h2", {}, "Findings");
  for (const { code, severity, place, cause, advice } of report.findings) {
    const card = add(byId("findings"), "div", { class: `finding ${severity}` });
    const node = named.get(place.replace(/( \(\w*\))?( and \d+ more)?$/, ""));
    if (node) node.severity ??= severity;
    add(card, "strong", {}, code);
    link(card, place, node);
    add(card, "p", {}, `${cause}. ${advice}`);
  }
}

byId("search").oninput = ({ target }) => {
  const text = target.value.trim().toLowerCase();
  const matches = text ? nodes.filter((node) => `${node.name} ${node.kind}`.toLowerCase().includes(text)) : [];
  byId("matches").replaceChildren();
  if (text) add(byId("matches"), "h2", {}, `${matches.length} found`);
  matches.slice(0, 30).forEach((node) => link(byId("matches"), node.name, node));
  found = new Set(matches);
  draw();
};

main.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  const factor = Math.min(3, Math.max(0.1, zoom * (event.deltaY < 0 ? 1.15 : 1 / 1.15))) / zoom;
  const top = (main.scrollTop + event.clientY) * factor - event.clientY;
  zoom *= factor;
  draw();
  main.scrollTop = top;
}, { passive: false });

// A scope that holds nearly everything is just the model's name, so it starts open.
for (let box = root; box; box = [...box.children.values()].find((child) => child.children.size && child.nodes.length > 0.6 * nodes.length)) {
  box.open = true;
}
describe();
if (nodes.length) draw();
