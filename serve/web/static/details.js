// Renders the details of the selected edge or node.

const CONTEXT_LENGTH = 60; // code points on each side of a mention
const MAX_LISTED_MENTIONS = 10;

/** Render a node's name in the color of its entity type. */
function renderChip(node) {
  return applyTypeColor(createHtml("mark", { title: node.type }, node.name), node.type);
}

/** Render an edge as its head, relation type and tail. */
function renderTriple(edge, nodesById) {
  const [head, tail] = [nodesById.get(edge.head), nodesById.get(edge.tail)];
  return [renderChip(head), ` ${edge.type} `, renderChip(tail)];
}

const renderBold = (span, text) => createHtml("b", {}, text);
const isInside = (span, outer) => outer.start <= span.start && span.end <= outer.end;

/** Render `span` in bold, with the text around it in the same paragraph. */
function renderInContext(codePoints, span) {
  const before = sliceText(codePoints, Math.max(0, span.start - CONTEXT_LENGTH), span.start);
  const after = sliceText(codePoints, span.end, span.end + CONTEXT_LENGTH);
  const [linesBefore, linesAfter] = [before.split("\n"), after.split("\n")];
  const isStartCut = linesBefore.length === 1 && span.start > CONTEXT_LENGTH;
  const isEndCut = linesAfter.length === 1 && span.end + CONTEXT_LENGTH < codePoints.length;
  return [
    isStartCut ? before.replace(/^\S*/, "…") : linesBefore.at(-1),
    renderBold(span, sliceText(codePoints, span.start, span.end)),
    isEndCut ? after.replace(/\S*$/, "…") : linesAfter[0],
  ];
}

function renderTable(rows, attributes = {}) {
  const renderRow = ([name, value]) =>
    createHtml("tr", {}, createHtml("th", {}, name), createHtml("td", {}, value));
  return createHtml("table", attributes, rows.filter(([, value]) => value).map(renderRow));
}

/** Render a node's facts, properties and mentions. */
function renderNodeDetails(node, viewer) {
  const { link } = node;
  const properties = [
    ["Type", [node.type, node.kind, node.role].filter(Boolean).join(", ")],
    ["Port", node.port && `${node.port}`],
    ["Also called", node.aliases.join(", ")],
    ["Linked to", link && `${link.name} (${link.source} ${link.id}), by “${link.matched}”`],
    ["Tactics", node.tactics.join(", ")],
    ["Mentions", `${node.mentions.length}`],
    ["Score", node.accepted ? "accepted" : node.score.toFixed(2)],
  ];
  const mentions = node.mentions.slice(0, MAX_LISTED_MENTIONS).map((mention) => {
    const { codePoints } = viewer.reportText.documents[mention.document];
    return createHtml("p", { class: "context", dir: "auto" }, renderInContext(codePoints, mention));
  });
  return [renderFacts(node, viewer), renderTable(properties), mentions];
}

/** Render the visible edges of `node`, with one row per relation type and direction. */
function renderFacts(node, viewer) {
  const edges = viewer.visibleEdges.filter((edge) => [edge.head, edge.tail].includes(node.id));
  const edgesByLabel = Map.groupBy(edges, (edge) =>
    edge.head === node.id ? `${edge.type} →` : `← ${edge.type}`,
  );
  const renderOtherEnd = (edge) => {
    const otherNode = viewer.nodesById.get(edge.head === node.id ? edge.tail : edge.head);
    return createButton(renderChip(otherNode), () => viewer.setSelection(edge));
  };
  const rows = [...edgesByLabel].map(([label, group]) => [label, group.map(renderOtherEnd)]);
  return renderTable(rows, { class: "facts" });
}

/** Render one card per evidence sentence, then highlight and, if possible, explain the first. */
function renderEdgeDetails(edge, viewer) {
  const cards = edge.evidence
    .filter((evidence) => viewer.includesInferred || edge.accepted || !evidence.inferred)
    .map((evidence) => createEvidenceCard(edge, evidence, viewer));
  cards[0]?.showEvidence();
  return cards.map((card) => card.element);
}

function createEvidenceCard(edge, evidence, { nodesById, reportText, onExplain }) {
  const { name, codePoints } = reportText.documents[evidence.document];
  // A technique's mention is the whole sentence, and an antecedent is outside it.
  const names = [evidence.head, evidence.tail].filter(
    (span) => isInside(span, evidence) && !isInside(evidence, span),
  );
  const antecedentRoles = ["head", "tail"].filter((role) => !isInside(evidence[role], evidence));
  const antecedents = antecedentRoles.map((role) =>
    createHtml(
      "p",
      { class: "antecedent context muted", dir: "auto" },
      `Inferred to be about ${nodesById.get(edge[role]).name}, named in: `,
      renderInContext(codePoints, evidence[role]),
    ),
  );
  const sentence = renderSpans(codePoints, evidence, names, renderBold);
  const sentenceElement = createHtml("p", { class: "sentence", dir: "auto" }, sentence);
  const explanationElement = createHtml("div", {
    class: "explanation muted",
    "aria-live": "polite",
  });
  // Bert-Vote scores two names in one sentence, so it cannot explain any other evidence.
  const isExplainable = onExplain && names.length === 2;
  const showEvidence = () => {
    const antecedentSpans = antecedentRoles.map((role) => ({ ...evidence, ...evidence[role] }));
    reportText.highlightSpans([evidence, ...antecedentSpans]);
    if (!isExplainable) return;
    onExplain({ edge, evidence, nodesById, codePoints, sentenceElement, explanationElement });
  };
  const metadata = [
    name,
    evidence.page && `page ${evidence.page}`,
    edge.accepted ? "accepted" : `score ${evidence.score.toFixed(2)}`,
  ];
  const footer = createHtml(
    "div",
    { class: "row" },
    createMutedText(metadata.filter(Boolean).join(" · ")),
    createButton(isExplainable ? "Show and explain" : "Show", showEvidence),
  );
  const children = [sentenceElement, antecedents, explanationElement, footer];
  return { showEvidence, element: createHtml("article", {}, children) };
}
