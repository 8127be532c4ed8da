// The panel that tells of the selected layer.
function titled(title, content) {
  return [html("h4", {}, title), content];
}

// Rows of a heading and a value. Those with no value are left out, and so is an empty table.
function factTable(title, rows) {
  const known = rows.filter(([, value]) => value != null);
  if (!known.length) return [];
  const body = known.map((row) => html("tr", {}, ...row.map((cell) => html("td", {}, cell))));
  return titled(title, html("table", { class: "facts" }, ...body));
}

function lineList(title, lines) {
  return lines.length ? titled(title, bullets(lines)) : [];
}

function histogram({ title, counts, low, high }) {
  const tallest = Math.log1p(Math.max(...counts));
  const columns = counts.map((count) => html("div", { style: `height:${(100 * Math.log1p(count)) / tallest}%`, title: count }));
  const axis = html("div", { class: "axis" }, html("span", {}, low), html("span", {}, high));
  return [...titled(`${title} (log scale)`, html("div", { class: "bars" }, ...columns)), axis];
}

function featureMaps({ reference, fixed, channels }) {
  const figure = (source, caption) =>
    html("figure", {}, html("img", { src: source, alt: caption }), html("figcaption", {}, caption));
  const title = channels.length ? `Channels ${channels.join(", ")}` : "Values";
  return titled(title, html("div", { class: "maps" }, figure(reference, "float"), figure(fixed, "fixed point")));
}

function errorRows(error) {
  return [
    ["SQNR, accumulated", decibels(error.sqnr_db)],
    ["SQNR, this layer alone", decibels(error.alone_sqnr_db)],
    ["Cosine", error.cosine?.toFixed(5)],
    ["Saturated", percent(error.saturation)],
    ["Range used", percent(error.range_used)],
  ];
}

function showInPanel(place) {
  const layer = layers[place];
  const record = layer.record == null ? "" : `Record ${layer.record}: `;
  const assumed = report.assumptions.filter((assumption) => assumption.layers.includes(place));
  byId("detail").replaceChildren(
    html("h3", {}, html("bdi", {}, layer.name)),
    html("p", { class: "quiet" }, `${record}${layer.kind} ${layer.detail}`),
    html("p", { class: "quiet" }, [`Stage ${layer.stage}`, whereItRuns(layer)].filter(Boolean).join(": ")),
    ...(layer.maps ? featureMaps(layer.maps) : []),
    ...factTable("Error", errorRows(layer.error ?? {})),
    ...factTable("Inputs", layer.inputs.map(([source, shape]) => [shortLink(source), shape])),
    ...factTable("Read by", readersOf(place).map((reader) => [shortLink(reader), layers[reader].kind])),
    ...factTable("Figures", [
      ...layer.facts,
      ["Q", layer.q],
      ["Multiply-accumulates", layer.macs ? layer.macs.toLocaleString("en") : null],
      ["Estimated time", layer.core === "host" ? milliseconds(layer.milliseconds) : null],
    ]),
    ...(layer.histogram ? histogram(layer.histogram) : []),
    ...factTable("Steps", layer.steps),
    ...lineList("Layers of the model", layer.model_layers.length ? [layer.model_layers.join(", ")] : []),
    ...lineList("Rewrites", layer.rewrites),
    ...lineList("Assumed about the device", assumed.map(({ subject, rule }) => `${subject}: ${rule}`)),
    ...factTable("Parameters that are not zero", layer.parameters),
  );
  byId("detail").scrollTop = 0;
}
