// A card for each sample: the float model's answer beside the binaries'.
function scoredList(scored) {
  const items = scored.map(([name, score]) =>
    html("li", {}, html("bdi", {}, name), html("span", {}, percent(score) ?? "not a number"), bar(score)),
  );
  return html("ol", { class: "scored" }, ...items);
}

function answerSide(heading, { pictures, scored, lines }) {
  return html(
    "div",
    { class: "side" },
    html("h4", {}, heading),
    ...pictures.map((source) => html("img", { src: source, alt: `${heading}: the answer` })),
    scoredList(scored),
    ...lines.map((line) => html("p", { class: "quiet" }, line)),
  );
}

function sampleCard({ title, picture, reference, fixed, remark, differs }) {
  const caption = html(
    "div",
    { class: "caption" },
    html("h3", {}, html("bdi", {}, title)),
    html("p", { class: differs ? "differs" : "quiet" }, remark),
  );
  const top = html("div", { class: "top" }, caption);
  if (picture) top.prepend(html("img", { src: picture, alt: "What the net sees" }));
  return html("article", { class: "sample" }, top, answerSide("Float", reference), answerSide("Fixed point", fixed));
}

function showAnswers() {
  byId("answers").hidden = !report.samples.length;
  byId("undecoded").hidden = report.samples.some((sample) => sample.decoded);
  byId("samples").append(...report.samples.map(sampleCard));
}
