// Fitting text into a width. A layer's name loses first the words that it shares with the others.
const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

function cutToFit(text, width, font) {
  if (widthOf(text, font) <= width) return text;
  // No character is narrower than two pixels, which bounds the work on a long text.
  const characters = [...text].slice(0, width / 2);
  while (characters.length && widthOf(`${characters.join("")}…`, font) > width) characters.pop();
  return `${characters.join("")}…`;
}

// A short run of letters or digits with the separator after it, or any other single character.
const WORD = /(?:[A-Za-z]{1,12}\d{0,6}|\d{1,8})[/._:; -]?|\P{M}\p{M}*|\p{M}+/gu;
const wordsOf = (name) => name.match(WORD) ?? [];

// The names as a tree of words, in which each branch counts the names that go through it.
function treeOf(names) {
  const root = { count: names.size, branches: new Map() };
  for (const name of names) {
    let node = root;
    for (const word of wordsOf(name)) {
      if (!node.branches.has(word)) node.branches.set(word, { count: 0, branches: new Map() });
      node = node.branches.get(word);
      node.count += 1;
    }
  }
  return root;
}

const nameTree = treeOf(new Set(layers.map((layer) => layer.name)));

// The places of a name's words, from the one that does most to tell it from other names.
function byImportance(words) {
  let node = nameTree;
  const ruledOut = words.map((word) => {
    const before = node.count;
    node = node.branches.get(word);
    return before - node.count;
  });
  const deciding = Math.max(ruledOut.findLastIndex((count) => count > 0), 0);
  ruledOut[deciding] = Infinity;
  const distance = (place) => Math.abs(place - deciding);
  return [...words.keys()].sort((a, b) => ruledOut[b] - ruledOut[a] || distance(a) - distance(b));
}

function shortName(name, width, font) {
  if (widthOf(name, font) <= width) return name;
  const words = wordsOf(name);
  const kept = new Set();
  const text = () => words.map((word, place) => (kept.has(place) ? word : "…")).join("").replace(/…+/g, "…");
  for (const place of byImportance(words)) {
    kept.add(place);
    if (kept.size > 1 && widthOf(text(), font) > width) {
      kept.delete(place);
      break;
    }
  }
  return cutToFit(text(), width, font);
}

// For lists, where a name may take a line of a narrow page.
const shortLink = (place) => layerLink(place, shortName(layers[place].name, 230, "14px system-ui"));
