// The report's data, and helpers that build elements. Strings always become text, never markup.
const report = JSON.parse(document.getElementById("data").textContent);
const { layers, layout } = report;
const places = [...layers.keys()];
const hasSeveralNets = layers.some((layer) => layer.net > 1);
const byId = (id) => document.getElementById(id);

function fill(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
}

// main.js opens the layer of any element that has a data-layer.
function layerLink(place, text = layers[place].name) {
  return html("button", { class: "link", "data-layer": place, title: layers[place].name }, html("bdi", {}, text));
}

function bullets(lines) {
  return html("ul", {}, ...lines.map((line) => html("li", {}, line)));
}

function bar(share) {
  return html("span", { class: "bar" }, html("span", { style: `width:${100 * Math.min(Math.max(share, 0), 1)}%` }));
}

// A heading that starts with "<" aligns its column left.
function table(headings, rows) {
  const cell = (tag, content, column) =>
    html(tag, { class: headings[column].startsWith("<") ? "left" : "right" }, content ?? "");
  const head = html("tr", {}, ...headings.map((text, column) => cell("th", text.replace(/^</, ""), column)));
  const body = rows.map((row) => html("tr", {}, ...row.map((content, column) => cell("td", content, column))));
  return html("div", { class: "table" }, html("table", {}, head, ...body));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const milliseconds = (value) => `${value.toFixed(value < 10 ? 2 : 1)} ms`;

// No comparison reports more than this, even with no error at all.
const EXACT_DB = 99;

function decibels(value) {
  if (value == null) return null;
  return value >= EXACT_DB ? "exact" : `${value.toFixed(1)} dB`;
}

function percent(share) {
  if (share == null) return null;
  return `${(100 * share).toFixed(share > 0 && share < 0.001 ? 2 : 1)}%`;
}

// Where a layer runs, such as "net 2, EVE, group 1".
function whereItRuns(layer) {
  const net = hasSeveralNets && layer.net ? `net ${layer.net}` : "";
  const group = layer.group == null ? "" : `group ${layer.group}`;
  return [net, layer.core, group].filter(Boolean).join(", ");
}
