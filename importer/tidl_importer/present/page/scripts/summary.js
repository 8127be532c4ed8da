// The verdict, its warnings, and the sections of text.
function sectionBlock({ title, lines, style, table: given }) {
  const block = html("div", { class: `block ${style}` });
  if (title) block.append(html("h3", {}, title));
  if (given) block.append(table(...given));
  if (lines.length) block.append(bullets(lines));
  return block;
}

function assumptionsBlock() {
  const items = report.assumptions.map(({ subject, rule, layers: resting }) => {
    const others = resting.length > 1 ? ` and ${resting.length - 1} more` : "";
    const first = html("span", {}, "(", shortLink(resting[0]));
    return html("li", {}, html("b", {}, subject), " ", first, `${others}): ${rule}`);
  });
  const title = "Assumed about the device, since no published file confirms it";
  return html("div", { class: "block assumed" }, html("h3", {}, title), html("ul", {}, ...items));
}

function showOpening() {
  const { title, style, headline, explanation, sections, failing } = report.opening;
  document.title = `${title}: TIDL report`;
  byId("title").append(title);
  const details = html("p", {}, explanation);
  if (failing != null) details.append(" Open ", shortLink(failing), " in the graph.");
  fill(byId("verdict"), { class: style }, [html("strong", {}, headline), details]);
  byId("warnings").append(...sections.map(sectionBlock));
  if (report.assumptions.length) byId("warnings").append(assumptionsBlock());
}

function showSections() {
  byId("summary").append(html("div", { class: "columns" }, ...report.sections.map(sectionBlock)));
}

function showContents() {
  for (const section of document.querySelectorAll("main > section:not([hidden])")) {
    byId("contents").append(html("a", { href: `#${section.id}` }, section.querySelector("h2").textContent));
  }
}
