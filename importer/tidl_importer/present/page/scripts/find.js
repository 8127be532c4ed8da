// Finding layers by their names, their types, or the layers of the model that they hold.
const searchable = layers.map((layer) =>
  [layer.name, `${layer.kind} ${layer.detail}`, ...layer.model_layers].join("\n").toLowerCase(),
);
const wantedText = () => byId("search").value.trim().toLowerCase();

function matches() {
  const wanted = wantedText();
  return wanted ? places.filter((place) => searchable[place].includes(wanted)) : [];
}

// The layer of exactly that name, or else the first match.
function bestMatch() {
  const found = matches();
  return found.find((place) => layers[place].name.toLowerCase() === wantedText()) ?? found[0];
}

// The match after or before a layer, going round at the ends.
function matchBeside(place, backwards) {
  const found = matches();
  if (backwards) return found.findLast((other) => other < place) ?? found.at(-1);
  return found.find((other) => other > place) ?? found[0];
}

function countText(found, selected) {
  if (!wantedText()) return "";
  if (!found.length) return "no match";
  return found.includes(selected) ? `${found.indexOf(selected) + 1} of ${found.length}` : `${found.length} found`;
}

function showMatches(selected) {
  const found = matches();
  for (const place of places) {
    const faded = found.length > 0 && !found.includes(place);
    nodes[place].classList.toggle("faded", faded);
    bars[place].classList.toggle("faded", faded);
  }
  byId("count").value = countText(found, selected);
  byId("previous").disabled = byId("next").disabled = !found.length;
}
