"use strict";
const report = JSON.parse(document.getElementById("data").textContent);
const { layers, layout } = report;
const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

const nameOf = (layer) => layer.name || `${layer.type} ${layer.index}`;
const shapeOf = (layer) => layer.outputs.map((tensor) => tensor.shape.join("×")).join(", ");
const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const decibels = (value) => (value == null ? null : value >= 99 ? "exact" : `${value.toFixed(1)} dB`);
const percent = (value) => (value == null ? null : `${(100 * value).toFixed(value && value < 0.01 ? 2 : 0)}%`);

const COLOURS = ["#eaf2fb", "#fdf0c4", "#f9c583", "#ee8a78"];
const slowest = Math.max(...layers.map((layer) => layer.eve_ms), 1e-9);
const errorMeasure = (key) => ({
  value: (layer) => layer.error?.[key],
  text: decibels,
  band: (db) => (db >= 30 ? 0 : db >= 20 ? 1 : db >= 10 ? 2 : 3),
  height: (db) => 1 - db / 55,
  legend: ["SQNR 30 dB or more", "20 to 30", "10 to 20", "under 10"],
});
const MEASURES = {
  ...(layers.some((layer) => layer.error) && {
    "accumulated error": errorMeasure("sqnr_db"),
    "error of the layer alone": errorMeasure("alone_sqnr_db"),
  }),
  "estimated time on EVE": {
    value: (layer) => layer.eve_ms,
    text: (ms) => `${ms.toFixed(2)} ms`,
    band: (ms) => Math.min(Math.floor((4 * ms) / slowest), 3),
    height: (ms) => ms / slowest,
    legend: ["under a quarter of the slowest layer's estimate", "to half", "to three quarters", "more"],
  },
};

function table(rows) {
  const known = rows.filter(([, value]) => value != null && value !== "");
  return html("table", {}, ...known.map((row) => html("tr", {}, ...row.map((cell) => html("td", {}, String(cell))))));
}

function bars({ title, counts, low, high }) {
  const tallest = Math.log1p(Math.max(...counts));
  const columns = counts.map((count) => html("div", { style: `height:${(100 * Math.log1p(count)) / tallest}%`, title: count }));
  return [
    html("h3", {}, `${title} (log scale)`),
    html("div", { class: "bars" }, ...columns),
    html("div", { class: "axis" }, html("span", {}, String(low)), html("span", {}, String(high))),
  ];
}

function pictures(maps) {
  const figure = (source, caption) => html("figure", {}, html("img", { src: source, alt: caption }), html("figcaption", {}, caption));
  return [
    html("h3", {}, maps.channels.length ? `Channels ${maps.channels.join(", ")}` : "Values"),
    html("div", { class: "maps" }, figure(maps.float, "float"), figure(maps.fixed, "fixed point")),
  ];
}

function describe(layer) {
  const error = layer.error ?? {};
  const output = layer.outputs[0];
  const hasRange = output && output.range[0] <= output.range[1];
  const parameters = Object.entries(layer.parameters).filter(([, value]) => value);
  return [
    html("h2", {}, nameOf(layer)),
    html("p", { class: "quiet" }, `${"index" in layer ? `Record ${layer.index}: ` : ""}${layer.type} ${layer.detail}`),
    ...(layer.maps ? pictures(layer.maps) : []),
    ...(layer.histogram ? bars(layer.histogram) : []),
    html("h3", {}, "Figures"),
    table([
      ["Layers of the model", layer.model_layers?.join(", ")],
      ["Output", output && `${shapeOf(layer)} ${output.signed ? "int8" : "uint8"}`],
      ["Q", layer.q],
      ["Accumulator range", hasRange ? output.range.join(" to ") : null],
      ["SQNR, accumulated", decibels(error.sqnr_db)],
      ["SQNR, this layer alone", decibels(error.alone_sqnr_db)],
      ["Cosine", error.cosine?.toFixed(5)],
      ["Saturated", percent(error.saturation)],
      ["Range used", percent(error.range_used)],
      ["Multiply-accumulates", layer.macs.toLocaleString("en")],
      ["Estimated ms on EVE, DSP", `${layer.eve_ms.toFixed(2)}, ${layer.dsp_ms.toFixed(2)}`],
      ["Group", layer.group],
    ]),
    ...(parameters.length ? [html("h3", {}, "Parameters that are not zero"), table(parameters)] : []),
  ];
}

const [nodeWidth, nodeHeight] = layout.node;
const edges = layout.edges.map(([path]) => svg("path", { d: path, class: "edge" }));
const nodes = layers.map((layer, index) =>
  svg(
    "g",
    { class: "node", transform: `translate(${layout.corners[index]})`, tabindex: 0, role: "button" },
    svg("title", {}, nameOf(layer)),
    svg("rect", { width: nodeWidth, height: nodeHeight, rx: layer.type === "Data" ? 20 : 5 }),
    svg("text", { class: "name", x: 12, y: 17 }, clipped(nameOf(layer), 23)),
    svg("text", { class: "kind", x: 12, y: 33 }, clipped(`${layer.type} ${shapeOf(layer)}`, 30)),
  ),
);
const buttons = layers.map(() => html("button"));

function select(index, reveal) {
  for (const group of [nodes, buttons]) group.forEach((item, i) => item.classList.toggle("selected", i === index));
  edges.forEach((edge, i) => edge.classList.toggle("selected", layout.edges[i].slice(1).includes(index)));
  byId("detail").replaceChildren(...describe(layers[index]));
  if (reveal) nodes[index].scrollIntoView({ block: "center", inline: "center" });
}

function colour() {
  const measure = MEASURES[byId("measure").value];
  layers.forEach((layer, index) => {
    const value = measure.value(layer);
    const shade = value == null ? "#fff" : COLOURS[measure.band(value)];
    const height = value == null ? 0 : Math.min(measure.height(value), 1);
    nodes[index].querySelector("rect").setAttribute("fill", shade);
    buttons[index].style.cssText = `background:${shade};height:${Math.max(100 * height, 10)}%`;
    buttons[index].title = nameOf(layer) + (value == null ? "" : `: ${measure.text(value)}`);
  });
  const keys = measure.legend.map((text, band) => html("span", {}, html("i", { style: `background:${COLOURS[band]}` }), text));
  byId("legend").replaceChildren(...keys);
}

function zoom() {
  const [width, height] = layout.size.map((side) => side * byId("zoom").value);
  fill(byId("graph"), { width, height, viewBox: `0 0 ${layout.size.join(" ")}` }, []);
}

function search() {
  const wanted = byId("search").value.toLowerCase();
  const matches = layers.map((layer) => [nameOf(layer), layer.type, ...(layer.model_layers ?? [])].some((text) => text.toLowerCase().includes(wanted)));
  nodes.forEach((node, index) => node.classList.toggle("faded", !matches[index]));
  if (wanted && matches.includes(true)) select(matches.indexOf(true), true);
}

document.title = `${report.title}: TIDL report`;
byId("title").append(report.title);
fill(byId("verdict"), { class: report.style }, [report.verdict]);
for (const [title, lines] of Object.entries(report.sections)) {
  if (lines.length) byId("summary").append(html("h3", {}, title), html("ul", {}, ...lines.map((line) => html("li", {}, line))));
}
byId("graph").append(...edges, ...nodes);
byId("strip").append(...buttons);
byId("measure").append(...Object.keys(MEASURES).map((name) => html("option", {}, name)));
layers.forEach((_, index) => {
  nodes[index].onclick = nodes[index].onfocus = () => select(index, false);
  buttons[index].onclick = () => select(index, true);
});
byId("measure").onchange = colour;
byId("zoom").oninput = zoom;
byId("search").oninput = search;
byId("zoom").value = Math.max(Math.min(byId("canvas").clientWidth / layout.size[0] - 0.03, 1), 0.6);
colour();
zoom();
select(Math.min(1, layers.length - 1), true);
