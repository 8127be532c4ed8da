// The layers that add most error and cost most time, and the time of each stage and core.
const MOST_RANKED = 6;
const totalTime = sum(layers.map((layer) => layer.milliseconds)) || 1;

function ranking(id, measure, counts, describe) {
  const value = (place) => measure.value(layers[place]);
  const size = (place) => measure.size(value(place));
  const counted = places.filter((place) => value(place) != null && counts(value(place)));
  const worst = counted.sort((a, b) => size(b) - size(a)).slice(0, MOST_RANKED);
  const items = worst.map((place) => {
    const name = html("span", {}, shortLink(place), " ", html("span", { class: "quiet" }, layers[place].kind));
    return html("li", {}, name, html("span", {}, describe(value(place))), bar(size(place)));
  });
  byId(id).hidden = !items.length;
  byId(id).append(html("ol", { class: "scored" }, ...items));
}

function showRankings() {
  ranking("most-error", OWN_ERROR, (db) => db < EXACT_DB, decibels);
  ranking("most-time", TIME, (ms) => ms > 0, (ms) => `${milliseconds(ms)}, ${percent(ms / totalTime)}`);
}

// The places of the layers that compute, in one list for each group of each stage.
function placesByCore() {
  const found = new Map();
  for (const place of places.filter((place) => layers[place].core)) {
    const key = `${layers[place].stage} ${layers[place].group}`;
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(place);
  }
  return [...found.values()];
}

function coreRow(own) {
  const first = layers[own[0]];
  const time = sum(own.map((place) => layers[place].milliseconds));
  const macs = sum(own.map((place) => layers[place].macs));
  const size = first.core === "host" ? `${first.steps.length} step(s)` : `${own.length} record(s)`;
  const name = html(
    "span",
    {},
    layerLink(own[0], `Stage ${first.stage}: ${whereItRuns(first)}`),
    " ",
    html("span", { class: "quiet" }, macs ? `${size}, ${macs.toLocaleString("en")} MACs` : size),
  );
  const figures = html("span", {}, `${milliseconds(time)}, ${percent(time / totalTime)}`);
  return html("li", { class: first.core }, name, figures, bar(time / totalTime));
}

function showStages() {
  const cores = html("ol", { class: "scored", id: "cores" }, ...placesByCore().map(coreRow));
  const costs = html("div", {}, ...report.costs.map(sectionBlock));
  byId("stages").append(html("div", { class: "columns" }, cores, costs));
}
