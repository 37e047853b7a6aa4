// Colors an evidence sentence by the LIME weights that /explain returns.

const SHADE_COUNT = 4; // must match base.css
const MIN_WEIGHT_SCALE = 0.05; // must match serve/explain/render.py
const explanationCache = new WeakMap(); // evidence -> promise of the /explain response body

/** Fetch the explanation of one evidence sentence and render it into the card's elements. */
async function explainEvidence(card) {
  const { edge, evidence, nodesById, codePoints, sentenceElement, explanationElement } = card;
  if (!explanationCache.has(evidence)) {
    const text = sliceText(codePoints, evidence.start, evidence.end);
    const entities = ["head", "tail"].map((role) => ({
      start: evidence[role].start - evidence.start,
      end: evidence[role].end - evidence.start,
      type: nodesById.get(edge[role]).type,
    }));
    const request = sendRequest("explain", { text, entities, label: edge.type });
    explanationCache.set(
      evidence,
      request.then((response) => response.json()),
    );
  }
  setChildren(explanationElement, "Computing word weights…");
  try {
    const explanation = await explanationCache.get(evidence);
    const words = explanation.words.map((word) => ({
      ...word,
      start: evidence.start + word.start,
      end: evidence.start + word.end,
    }));
    setChildren(sentenceElement, renderWeightedSentence(codePoints, evidence, words));
    setChildren(explanationElement, renderExplanationSummary(explanation));
  } catch (error) {
    explanationCache.delete(evidence);
    setChildren(explanationElement, `No explanation: ${error.message}`);
  }
}

const formatWeight = (weight) => `${weight < 0 ? "−" : "+"}${Math.abs(weight).toFixed(2)}`;

/** Scale `weight` to an integer from -SHADE_COUNT to SHADE_COUNT, relative to those of `words`. */
function computeShade(weight, words) {
  const scale = Math.max(MIN_WEIGHT_SCALE, ...words.map((word) => Math.abs(word.weight)));
  return Math.round((SHADE_COUNT * weight) / scale);
}

/** Render an evidence sentence with its two mentions in bold and each word shaded by its weight. */
function renderWeightedSentence(codePoints, evidence, words) {
  const renderSpan = ({ weight }, text) => {
    if (weight === undefined) return createHtml("b", {}, text);
    const attributes = { "data-shade": computeShade(weight, words), title: formatWeight(weight) };
    return createHtml("span", attributes, text);
  };
  return renderSpans(codePoints, evidence, [evidence.head, evidence.tail, ...words], renderSpan);
}

/** Render the label's score and the four words with the largest absolute weights. */
function renderExplanationSummary({ label, direction, score, words }) {
  const topWords = words
    .filter(({ weight }) => Math.abs(weight) >= 0.005)
    .sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight))
    .slice(0, 4)
    .map(({ text, weight }) => {
      const attributes = { "data-shade": computeShade(weight, words) };
      return [createHtml("span", attributes, `“${text}” ${formatWeight(weight)}`), " "];
    });
  const prediction = `“${label}”${direction === "e2,e1" ? ", in the other direction," : ""}`;
  return [
    `Bert-Vote gives ${prediction} ${score.toFixed(2)}. `,
    topWords.length
      ? ["LIME, for (+) and against (−): ", topWords]
      : "No single word changes that score.",
  ];
}
