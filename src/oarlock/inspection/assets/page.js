// Names come from a model's file, so they are only ever set as text, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [canvas, scene, map, panel, search, arena] = ["canvas", "scene", "map", "panel", "search", "arena"].map(byId);
const MARGIN = 40;
const MAP_WIDTH = 88;

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS(canvas.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function scaled(amount, unit) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(amount, 1)) / 3));
  return `${Number((amount / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

const isOp = (box) => box.kind !== "input" && box.kind !== "output";

// The diagrams

class Diagram {
  constructor(name, { boxes, arrows }) {
    Object.assign(this, { name, boxes, arrows, camera: null, chosen: null });
    const edges = (axis, side) => boxes.map((box) => box.centre[axis] + side * (box.size[axis] / 2 + MARGIN));
    [this.left, this.top] = [0, 1].map((axis) => edges(axis, -1).reduce((a, b) => Math.min(a, b), boxes[0]?.centre[axis] ?? 0));
    this.width = edges(0, 1).reduce((a, b) => Math.max(a, b - this.left), 1);
    this.height = edges(1, 1).reduce((a, b) => Math.max(a, b - this.top), 1);
    this.element = svg("g", {});
    for (const arrow of arrows) this.element.append((arrow.element = this.drawArrow(arrow)));
    boxes.forEach((box, index) => {
      const names = [...box.inputs, ...box.outputs].map((tensor) => tensor.name);
      Object.assign(box, { index, diagram: this, element: this.drawBox(box, index) });
      box.words = [box.title, box.facts.kernel ?? "", ...box.origins, ...names].join("\n").toLowerCase();
      this.element.append(box.element);
    });
  }

  drawBox({ kind, label: [title, caption], size: [width, height], centre: [x, y] }, index) {
    const rx = kind === "input" || kind === "output" ? height / 2 : 7;
    return svg(
      "g",
      { class: `box ${kind}`, transform: `translate(${x} ${y})`, "data-index": index },
      svg("rect", { x: -width / 2, y: -height / 2, width, height, rx }),
      svg("text", { y: caption ? -2 : 4.5 }, title),
      svg("text", { y: 13 }, caption),
    );
  }

  drawArrow({ from, to, route }) {
    if (route) return svg("path", { class: "arrow", d: `M${route[0]}${route.length > 1 ? "C" : ""}${route.slice(1).join(" ")}` });
    const [[x1, y1], [x2, y2]] = [from, to].map((n) => [this.boxes[n].centre[0] - this.boxes[n].size[0] / 2, this.boxes[n].centre[1]]);
    const side = this.left - MARGIN; // Too long to route, so it goes round the outside.
    return svg("path", { class: "arrow long", d: `M${x1},${y1}Q${side},${y1} ${side},${y1 + 80}V${y2 - 80}Q${side},${y2} ${x2},${y2}` });
  }
}

const file = new Diagram("file", data.file);
const plan = data.plan && new Diagram("plan", data.plan);
const instructions = (plan?.boxes ?? []).filter((box) => box.instruction !== null).sort((a, b) => a.instruction - b.instruction);
let current = file;

function twinsOf(box) {
  const other = box.diagram === file ? plan : file;
  const isTwin = (twin) => (isOp(box) ? twin.origins.some((x) => box.origins.includes(x)) : twin.kind === box.kind && twin.title === box.title);
  return other ? other.boxes.filter(isTwin) : [];
}

function show(diagram) {
  current = diagram;
  scene.replaceChildren(diagram.element);
  for (const name of ["file", "plan"]) byId(`tab-${name}`).setAttribute("aria-pressed", name === diagram.name);
  if (!diagram.camera) {
    const scale = Math.min(1.15, Math.max(0.9, fittingScale()));
    const fits = (axis) => [diagram.width, diagram.height][axis] * scale <= viewport()[axis];
    const first = diagram.boxes.reduce((a, b) => (b.centre[1] < a.centre[1] ? b : a), diagram.boxes[0]);
    const x = fits(0) || !first ? diagram.left + diagram.width / 2 : first.centre[0];
    diagram.camera = { x, y: diagram.top + (fits(1) ? diagram.height : viewport()[1] / scale) / 2, scale };
  }
  find();
  choose(diagram.chosen);
  look({});
}

function switchTo(diagram) {
  if (!diagram || diagram === current) return;
  const twins = current.chosen ? twinsOf(current.chosen) : [];
  const twin = twins.find((box) => box.kind !== "view") ?? twins[0];
  if (twin) goTo(twin);
  else show(diagram);
}

function goTo(box) {
  if (box.diagram !== current) show(box.diagram);
  choose(box);
  look({ x: box.centre[0], y: box.centre[1], scale: Math.max(current.camera.scale, 0.9) });
}

function choose(box) {
  for (const element of scene.querySelectorAll(".chosen")) element.classList.remove("chosen");
  current.chosen = box;
  if (box) {
    const arrows = current.arrows.filter(({ from, to }) => from === box.index || to === box.index);
    for (const { element } of [box, ...arrows]) element.classList.add("chosen");
  }
  panel.replaceChildren(...(box ? details(box) : overview()));
  panel.scrollTop = 0;
  markChosenInArena();
}

// The camera: the point of the diagram that is in the middle, and the scale

const viewport = () => [canvas.clientWidth - MAP_WIDTH, canvas.clientHeight];
const fittingScale = () => Math.min(viewport()[0] / current.width, viewport()[1] / current.height, 1.5);

function look(change) {
  const camera = Object.assign(current.camera, change);
  camera.x = Math.min(Math.max(camera.x, current.left), current.left + current.width);
  camera.y = Math.min(Math.max(camera.y, current.top), current.top + current.height);
  const [width, height] = viewport();
  scene.setAttribute("transform", `translate(${width / 2} ${height / 2}) scale(${camera.scale}) translate(${-camera.x} ${-camera.y})`);
  scene.classList.toggle("distant", camera.scale < 0.3);
  drawMap();
}

function pan(right, down) {
  const { x, y, scale } = current.camera;
  look({ x: x + right / scale, y: y + down / scale });
}

// The point that is `right` and `down` from the middle stays where it is.
function zoom(factor, right = 0, down = 0) {
  const { x, y, scale } = current.camera;
  const next = Math.min(Math.max(scale * factor, Math.min(fittingScale(), 0.5)), 3);
  look({ x: x + right / scale - right / next, y: y + down / scale - down / next, scale: next });
}

function fit() {
  look({ x: current.left + current.width / 2, y: current.top + current.height / 2, scale: fittingScale() });
}

function drawMap() {
  [map.width, map.height] = [map.clientWidth * devicePixelRatio, map.clientHeight * devicePixelRatio];
  const pen = map.getContext("2d");
  const [across, down] = [map.width / current.width, map.height / current.height];
  const area = ([x, y], [w, h]) => [(x - w / 2 - current.left) * across, (y - h / 2 - current.top) * down, Math.max(w * across, 2), Math.max(h * down, 1)];
  const style = getComputedStyle(map);
  const colours = {};
  for (const box of current.boxes) {
    pen.globalAlpha = search.value && !box.isMatch ? 0.08 : 0.8;
    pen.fillStyle = colours[box.kind] ??= getComputedStyle(box.element).getPropertyValue("--hue");
    pen.fillRect(...area(box.centre, box.size));
  }
  const { x, y, scale } = current.camera;
  const seen = area([x, y], viewport().map((length) => length / scale));
  pen.fillStyle = pen.strokeStyle = style.getPropertyValue("--accent");
  pen.globalAlpha = 0.15;
  pen.fillRect(...seen);
  pen.globalAlpha = 1;
  pen.strokeRect(...seen);
}

// The side panel

function row(name, value, kind, action) {
  const element = html(action ? "button" : "div", `row ${kind ?? ""}`, html("span", "", name), html("span", "", value));
  element.onclick = action;
  return element;
}

const link = (name, value, box) => row(name, value, box.kind, () => goTo(box));
const rows = (table) => Object.entries(table).map(([name, value]) => row(name, value));
const section = (title, items) => (items.length ? [html("h3", "", title), ...items] : []);

function overview() {
  const groups = new Map();
  for (const box of current.boxes.filter(isOp)) {
    const group = groups.get(box.title) ?? groups.set(box.title, { kind: box.kind, count: 0, flops: 0 }).get(box.title);
    group.count += 1;
    group.flops += box.flops;
  }
  const total = current.boxes.reduce((sum, box) => sum + box.flops, 0);
  const share = (flops) => (flops >= total / 200 && flops ? `${Math.round((100 * flops) / total)}% of FLOPs · ` : "");
  const ranked = [...groups].sort(([, a], [, b]) => b.count - a.count);
  const listed = (wanted) =>
    ranked.filter(([, { kind }]) => wanted(kind)).map(([title, { kind, count, flops }]) => row(title, `${share(flops)}${count}`, kind, () => findAll(title)));
  const ends = (kind) => current.boxes.filter((box) => box.kind === kind).map((box) => link(box.title, box.label[1], box));
  return [
    html("h2", "", data.name),
    ...(data.notice ? [html("p", "notice", data.notice)] : []),
    ...rows(data.facts),
    ...section("Inputs", ends("input")),
    ...section("Outputs", ends("output")),
    ...section("Unsupported", listed((kind) => kind === "unsupported")),
    ...section("On the NumPy reference", listed((kind) => kind === "reference")),
    ...section(current === file ? "Ops" : "Instructions", listed((kind) => !["unsupported", "reference", "view"].includes(kind))),
    ...section("No work", listed((kind) => kind === "view")),
  ];
}

function details(box) {
  const back = html("button", "back", "← Overview");
  back.onclick = () => choose(null);
  const operand = ({ name, type, box: maker }) => (maker === null ? row(name, type) : link(name || current.boxes[maker].title, type, current.boxes[maker]));
  const readers = current.arrows.filter(({ from }) => from === box.index).map(({ to }) => current.boxes[to]);
  const linked = (other) => link(other.title, other.label[1], other);
  const twins = twinsOf(box).map(linked);
  const folded = plan && current === file ? [row("No instruction of its own", "folded or unused")] : [];
  return [
    back,
    html("h2", box.kind, box.title),
    ...(box.instruction === null ? [] : [row("instruction", box.instruction)]),
    ...rows(box.facts),
    ...(box.flops ? [row("arithmetic", scaled(box.flops, "FLOP"))] : []),
    ...section("Reads", box.inputs.map(operand)),
    ...section("Writes", box.outputs.map(({ name, type }) => row(name || "result", type))),
    ...section("Read by", readers.map(linked)),
    ...(isOp(box) ? section(current === file ? "Runs as" : "Does the work of", twins.length ? twins : folded) : []),
    ...section("Attributes", rows(box.attributes)),
  ];
}

// Searching. A query in quotes is an op's whole name.

function find() {
  const query = search.value.toLowerCase();
  const whole = query.match(/^"(.*)"$/)?.[1];
  for (const box of current.boxes) {
    box.isMatch = query !== "" && (whole === undefined ? box.words.includes(query) : box.title.toLowerCase() === whole);
    box.element.classList.toggle("match", box.isMatch);
  }
  const matches = current.boxes.filter((box) => box.isMatch);
  scene.classList.toggle("searching", query !== "");
  byId("found").value = query && (matches.length ? `${matches.length} found, Enter for the next` : "none found");
  drawMap();
  return matches;
}

function findNext(step) {
  const matches = find();
  if (!matches.length) return;
  const at = matches.indexOf(current.chosen);
  const next = at < 0 ? 0 : (at + step + matches.length) % matches.length;
  goTo(matches[next]);
  byId("found").value = `${next + 1} of ${matches.length}`;
}

function findAll(title) {
  search.value = `"${title}"`;
  search.focus();
  findNext(1);
}

// The arena: instructions go across, and addresses up

const arenaBytes = data.arena.reduce((most, { offset, bytes }) => Math.max(most, offset + bytes), 1);
const cursor = svg("rect", { class: "cursor", y: 0, width: 1, height: 1 });

function drawArena() {
  byId("memory").hidden = !data.arena.length;
  arena.setAttribute("viewBox", `0 0 ${instructions.length} 1`);
  for (const { offset, bytes, first, last } of data.arena) {
    const place = { x: first, width: Math.max(last - first + 1, 1), y: 1 - (offset + bytes) / arenaBytes, height: bytes / arenaBytes };
    arena.append(svg("rect", { class: `buffer ${instructions[first].kind}`, ...place }));
  }
  arena.append(cursor);
  const [start, end] = byId("arena-axis").children;
  [start.textContent, end.textContent] = ["instruction 0", instructions.length - 1];
}

function markInArena(box) {
  const at = box?.instruction ?? -2;
  cursor.setAttribute("x", at);
  const sum = (buffers) => buffers.reduce((total, { bytes }) => total + bytes, 0);
  const places = new Map(); // An op that works in place has two buffers at one address.
  for (const buffer of data.arena) if (buffer.first <= at && at <= buffer.last) places.set(buffer.offset, buffer);
  byId("arena-note").textContent =
    at < 0
      ? `${data.arena.length} buffers of ${scaled(sum(data.arena), "B")} in all share ${scaled(arenaBytes, "B")}; height is address`
      : `${scaled(sum([...places.values()]), "B")} of ${scaled(arenaBytes, "B")} in use at instruction ${at}, ${box.title}`;
}

function markChosenInArena() {
  const box = current.chosen;
  markInArena(box && current === file ? twinsOf(box).find((twin) => twin.instruction !== null) : box);
}

function instructionUnder({ clientX }) {
  const { left, width } = arena.getBoundingClientRect();
  return instructions[Math.min(Math.max(Math.floor(((clientX - left) / width) * instructions.length), 0), instructions.length - 1)];
}

// Pointer and keyboard

canvas.onpointerdown = (press) => {
  let [last, travelled] = [press, 0];
  canvas.setPointerCapture(press.pointerId);
  canvas.onpointermove = (move) => {
    const [right, down] = [last.clientX - move.clientX, last.clientY - move.clientY];
    [last, travelled] = [move, travelled + Math.hypot(right, down)];
    pan(right, down);
  };
  const pressed = current.boxes[press.target.closest(".box")?.dataset.index] ?? null;
  canvas.onpointerup = () => travelled < 5 && choose(pressed);
};
canvas.onlostpointercapture = () => (canvas.onpointermove = canvas.onpointerup = null);

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  const [width, height] = viewport();
  const factor = Math.exp(-Math.min(Math.max(event.deltaY, -25), 25) / 100);
  if (event.ctrlKey || event.metaKey) zoom(factor, event.clientX - left - width / 2, event.clientY - top - height / 2);
  else pan(event.deltaX, event.deltaY);
}, { passive: false });

map.onpointerdown = map.onpointermove = ({ buttons, offsetX, offsetY, pointerId }) => {
  if (!buttons) return;
  map.setPointerCapture(pointerId);
  look({ x: current.left + (offsetX / map.clientWidth) * current.width, y: current.top + (offsetY / map.clientHeight) * current.height });
};

arena.onpointermove = (event) => markInArena(instructionUnder(event));
arena.onpointerleave = markChosenInArena;
arena.onclick = (event) => goTo(instructionUnder(event));
search.oninput = find;
search.onkeydown = (event) => event.key === "Enter" && findNext(event.shiftKey ? -1 : 1);

const KEYS = {
  "/": () => search.select(),
  1: (byId("tab-file").onclick = () => switchTo(file)),
  2: (byId("tab-plan").onclick = () => switchTo(plan)),
  "+": (byId("zoom-in").onclick = () => zoom(1.4)),
  "=": () => zoom(1.4),
  "-": (byId("zoom-out").onclick = () => zoom(1 / 1.4)),
  0: (byId("zoom-fit").onclick = fit),
  ArrowUp: () => pan(0, -80),
  ArrowDown: () => pan(0, 80),
  ArrowLeft: () => pan(-80, 0),
  ArrowRight: () => pan(80, 0),
};

onkeydown = (event) => {
  if (event.key === "Escape") {
    search.value = "";
    search.blur();
    find();
    choose(null);
  } else if (event.target !== search && !event.ctrlKey && !event.metaKey && !event.altKey && event.key in KEYS) {
    event.preventDefault();
    KEYS[event.key]();
  }
};
onresize = () => look({});

document.title = `${data.name} · oarlock`;
byId("name").textContent = data.name;
byId("tab-file").lastElementChild.textContent = file.boxes.filter(isOp).length;
byId("tab-plan").lastElementChild.textContent = plan ? instructions.length : "";
byId("tab-plan").disabled = !plan;
drawArena();
show(file);
