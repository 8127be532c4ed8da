// What the layers can be coloured by. A band is 0 for the least concern, up to 3.
const slowest = Math.max(...layers.map((layer) => layer.milliseconds), 1e-9);
// The error of a layer this good is drawn with no height.
const BEST_DB = 55;

function errorMeasure(key) {
  return {
    value: (layer) => layer.error?.[key],
    text: decibels,
    band: (db) => [30, 20, 10].filter((limit) => db < limit).length,
    size: (db) => 1 - db / BEST_DB,
    legend: ["SQNR 30 dB or more", "20 to 30", "10 to 20", "under 10"],
  };
}

const OWN_ERROR = errorMeasure("alone_sqnr_db");
const TIME = {
  value: (layer) => (layer.core ? layer.milliseconds : null),
  text: milliseconds,
  band: (ms) => Math.min(Math.floor((4 * ms) / slowest), 3),
  size: (ms) => ms / slowest,
  legend: [...[1, 2, 3].map((quarters) => `under ${milliseconds((quarters * slowest) / 4)}`), "more"],
};

const MEASURES = new Map();
if (layers.some((layer) => layer.error)) {
  MEASURES.set("accumulated error", errorMeasure("sqnr_db"));
  MEASURES.set("error of the layer alone", OWN_ERROR);
}
MEASURES.set("estimated time", TIME);
