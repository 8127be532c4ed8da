// Builds the page and answers its controls. The history holds the state, so Back restores all of it.
const { failing } = report.opening;
const state = {
  layer: failing ?? Math.max(layers.findIndex((layer) => layer.core), 0),
  measure: [...MEASURES.keys()][0],
  zoom: 1,
};

function select(place, centre = true) {
  state.layer = place ?? state.layer;
  markInGraph(state.layer);
  showInPanel(state.layer);
  showMatches(state.layer);
  if (centre) centreOn(state.layer);
}

function showState() {
  byId("measure").value = state.measure;
  byId("zoom").value = state.zoom;
  colourGraph(MEASURES.get(state.measure));
  zoomGraph(state.zoom);
  select(state.layer);
}

function remember() {
  history.replaceState({ ...state }, "");
}

function restore() {
  // The report may have been written again since the state was saved.
  const saved = history.state;
  if (saved && saved.layer < layers.length && MEASURES.has(saved.measure)) Object.assign(state, saved);
  showState();
}

// Back returns to where the link was.
function followLink(link) {
  remember();
  history.pushState(null, "");
  if (link.closest("#most-error")) state.measure = "error of the layer alone";
  if (link.closest("#most-time")) state.measure = "estimated time";
  state.layer = Number(link.dataset.layer);
  showState();
  byId("explorer").scrollIntoView();
  byId("canvas").focus({ preventScroll: true });
}

// Under a failing verdict, the graph takes the rest of the first screen.
function putGraphFirst() {
  const explorer = byId("explorer");
  document.querySelector("main").prepend(explorer);
  explorer.style.setProperty("--above", `${explorer.offsetTop}px`);
}

function listen() {
  for (const place of places) {
    nodes[place].onclick = () => select(place, false);
    bars[place].onclick = () => select(place);
  }
  byId("canvas").onkeydown = (event) => {
    // With Alt, the arrows are the browser's Back and Forward.
    if (!MOVES.has(event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    select(MOVES.get(event.key)(state.layer));
  };
  byId("measure").onchange = (event) => {
    state.measure = event.target.value;
    colourGraph(MEASURES.get(state.measure));
  };
  byId("zoom").oninput = (event) => {
    state.zoom = Number(event.target.value);
    zoomGraph(state.zoom);
    centreOn(state.layer);
  };
  byId("search").oninput = () => select(bestMatch());
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) select(matchBeside(state.layer, event.shiftKey));
  };
  byId("next").onclick = () => select(matchBeside(state.layer, false));
  byId("previous").onclick = () => select(matchBeside(state.layer, true));
  document.addEventListener("click", (event) => {
    const link = event.target.closest("[data-layer]");
    if (link) followLink(link);
  });
  // Only at the end of a gesture: browsers limit how often the history may change.
  for (const kind of ["click", "change", "keyup"]) document.addEventListener(kind, remember);
  window.addEventListener("popstate", restore);
  window.addEventListener("pageshow", restore);
}

showOpening();
showAnswers();
showRankings();
showStages();
showGraph();
showSections();
if (failing != null) putGraphFirst();
showContents();
byId("measure").append(...[...MEASURES.keys()].map((name) => html("option", {}, name)));
restore();
listen();
