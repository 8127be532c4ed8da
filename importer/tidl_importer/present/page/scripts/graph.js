// The graph, and the strip above it that has a bar for every layer.
const [nodeWidth, nodeHeight] = layout.node;
const NODE_PADDING = 10;
const NAME_FONT = "600 14px system-ui, sans-serif";
const SMALL_FONT = "12px system-ui, sans-serif";
// However few layers there are, the strip has room for this many.
const LEAST_BARS = 24;

function nodeText(text, font, attributes) {
  return svg("text", { x: NODE_PADDING, style: `font:${font}`, ...attributes }, text);
}

// The shapes that go in and come out, or as much of that as fits.
function shapesText(layer, width) {
  const given = [...new Set(layer.inputs.map(([, shape]) => shape))].filter(Boolean).join(", ");
  const both = `${given} → ${layer.shape}`;
  if (given && layer.shape && layer.kind !== "Data" && widthOf(both, SMALL_FONT) <= width) return both;
  return cutToFit(layer.shape || given, width, SMALL_FONT);
}

function drawNode(layer, place) {
  const room = nodeWidth - 2 * NODE_PADDING;
  // The usual core goes without saying, which leaves room for the shapes.
  const where = whereItRuns({ ...layer, core: layer.core === "EVE" ? "" : layer.core });
  const shapes = shapesText(layer, room - widthOf(where, SMALL_FONT) - NODE_PADDING);
  const node = svg(
    "g",
    { id: `layer-${place}`, class: `node ${layer.core}`, role: "option", "aria-label": layer.name },
    svg("title", {}, layer.name),
    svg("rect", { width: nodeWidth, height: nodeHeight, rx: layer.kind === "Data" ? 16 : 4 }),
    nodeText(shortName(layer.name, room, NAME_FONT), NAME_FONT, { class: "name", y: 19 }),
    nodeText(cutToFit(`${layer.kind} ${layer.detail}`, room, SMALL_FONT), SMALL_FONT, { y: 35 }),
    nodeText(shapes, SMALL_FONT, { y: 50 }),
    nodeText(where, SMALL_FONT, { class: "where", x: nodeWidth - NODE_PADDING, y: 50 }),
  );
  return fill(node, { transform: `translate(${layout.corners[place]})` });
}

const nodes = layers.map(drawNode);
const edges = layout.edges.map(([path]) => svg("path", { d: path, class: "edge" }));
const bars = places.map((place) =>
  svg(
    "g",
    {},
    svg("title"),
    svg("rect", { class: "slot", x: place, width: 1, height: 1 }),
    svg("rect", { class: "value", x: place + 0.08, width: 0.84 }),
  ),
);

function showGraph() {
  fill(byId("graph"), { viewBox: `0 0 ${layout.size.join(" ")}` }, [...edges, ...nodes]);
  fill(byId("strip"), { viewBox: `0 0 ${Math.max(layers.length, LEAST_BARS)} 1` }, bars);
}

function colourGraph(measure) {
  layers.forEach((layer, place) => {
    const value = measure.value(layer);
    const known = value != null;
    const height = known ? Math.min(Math.max(measure.size(value), 0.08), 1) : 0;
    nodes[place].dataset.band = bars[place].dataset.band = known ? measure.band(value) : "none";
    fill(bars[place].querySelector(".value"), { y: 1 - height, height });
    for (const item of [nodes[place], bars[place]]) {
      item.querySelector("title").textContent = known ? `${layer.name}: ${measure.text(value)}` : layer.name;
    }
  });
  const keys = measure.legend.map((text, band) => html("span", {}, html("i", { "data-band": band }), text));
  byId("legend").replaceChildren(...keys, html("span", {}, html("i", { "data-band": "none" }), "no figure"));
}

function markInGraph(selected) {
  const sources = layers[selected].inputs.map(([source]) => source);
  for (const place of places) {
    nodes[place].classList.toggle("selected", place === selected);
    nodes[place].classList.toggle("source", sources.includes(place));
    nodes[place].setAttribute("aria-selected", place === selected);
    bars[place].classList.toggle("selected", place === selected);
  }
  layout.edges.forEach(([, ...ends], index) => edges[index].classList.toggle("selected", ends.includes(selected)));
  byId("canvas").setAttribute("aria-activedescendant", nodes[selected].id);
}

function zoomGraph(scale) {
  fill(byId("graph"), { width: layout.size[0] * scale, height: layout.size[1] * scale });
}

// Scrolls the graph's own pane, and never the page.
function centreOn(place) {
  const canvas = byId("canvas");
  const pane = canvas.getBoundingClientRect();
  const box = nodes[place].getBoundingClientRect();
  canvas.scrollBy(
    box.left + box.width / 2 - (pane.left + canvas.clientWidth / 2),
    box.top + box.height / 2 - (pane.top + canvas.clientHeight / 2),
  );
}

const readersOf = (place) => places.filter((other) => layers[other].inputs.some(([source]) => source === place));
const readingOrder = [...places].sort((a, b) => {
  const [[ax, ay], [bx, by]] = [layout.corners[a], layout.corners[b]];
  return ay - by || ax - bx;
});

function nearestTo(place, candidates) {
  const [x, y] = layout.corners[place];
  const distance = (other) => Math.hypot(layout.corners[other][0] - x, layout.corners[other][1] - y);
  return candidates.sort((a, b) => distance(a) - distance(b))[0];
}

// Where each key leads from a layer; undefined if there is nothing that way.
const MOVES = new Map([
  ["ArrowUp", (place) => nearestTo(place, layers[place].inputs.map(([source]) => source))],
  ["ArrowDown", (place) => nearestTo(place, readersOf(place))],
  ["ArrowLeft", (place) => readingOrder[readingOrder.indexOf(place) - 1]],
  ["ArrowRight", (place) => readingOrder[readingOrder.indexOf(place) + 1]],
  ["Home", () => readingOrder[0]],
  ["End", () => readingOrder.at(-1)],
]);
