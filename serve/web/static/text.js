// Renders report text with its mentions. Offsets count code points, so text is an array of them.

const HUES_BY_TYPE = new Map(
  Object.entries({
    Actor: 22,
    Campaign: 350,
    Malware: 310,
    Tool: 275,
    Technique: 245,
    Vulnerability: 55,
    Product: 215,
    Organization: 185,
    Sector: 150,
    Location: 120,
    Time: 85,
  }),
);

const MAX_SEARCH_HIGHLIGHTS = 500; // per document

const sliceText = (codePoints, start, end) => codePoints.slice(start, end).join("");

function hashToHue(text) {
  return Array.from(text).reduce((hash, char) => (hash * 137 + char.codePointAt(0)) % 360, 0);
}

/** Color `element` by entity type and return it. An unknown type's name is hashed to a hue. */
function applyTypeColor(element, type) {
  element.style.setProperty("--hue", HUES_BY_TYPE.get(type) ?? hashToHue(type));
  // Indicators are gray, because a report often has hundreds.
  if (type === "Indicator") element.style.setProperty("--chroma", 0);
  return element;
}

/**
 * Render `codePoints` from `start` to `end` as an array of strings and elements.
 * `renderSpan(span, text)` creates each span's element. Inner nested spans are skipped.
 */
function renderSpans(codePoints, { start, end }, spans, renderSpan) {
  const parts = [];
  let offset = start;
  for (const span of spans.toSorted((a, b) => a.start - b.start || b.end - a.end)) {
    const [spanStart, spanEnd] = [Math.max(span.start, offset), Math.min(span.end, end)];
    if (spanStart >= spanEnd) continue;
    parts.push(
      sliceText(codePoints, offset, spanStart),
      renderSpan(span, sliceText(codePoints, spanStart, spanEnd)),
    );
    offset = spanEnd;
  }
  return [...parts, sliceText(codePoints, offset, end)];
}

/** The pane that shows the text of every document in an analysis. */
class ReportText {
  /** `onSelect` receives the node of a clicked mention. */
  constructor(pane, analysis, onSelect) {
    this.pane = pane;
    this.documents = analysis.documents.map((record, index) => ({
      name: record.id ?? (analysis.documents.length > 1 ? `Text ${index + 1}` : ""),
      text: record.text,
      codePoints: Array.from(record.text),
      entitySpans: new Set(record.entities?.map(({ start, end }) => `${start} ${end}`)),
      mentions: [],
    }));
    for (const node of analysis.nodes) {
      for (const mention of node.mentions) {
        const report = this.documents[mention.document];
        // A sentence that describes a technique is not marked: it would hide the names in it.
        const isName = report.entitySpans.has(`${mention.start} ${mention.end}`);
        if (isName || node.type !== "Technique") report.mentions.push({ ...mention, node });
      }
    }
    const renderMention = ({ node }, text) => {
      const attributes = { title: `${node.type}: ${node.name}`, onclick: () => onSelect(node) };
      return applyTypeColor(createHtml("mark", attributes, text), node.type);
    };
    for (const report of this.documents) {
      const fullSpan = { start: 0, end: report.codePoints.length };
      const parts = renderSpans(report.codePoints, fullSpan, report.mentions, renderMention);
      report.element = createHtml("p", { dir: "auto" }, parts);
    }
    const { scrollTop } = pane;
    setChildren(
      pane,
      this.documents.map(({ name, element }) => [name && createHtml("h3", {}, name), element]),
    );
    pane.scrollTop = scrollTop;
    this.highlightSpans([]);
  }

  /** Highlight `spans` ({document, start, end}) and, if `shouldScroll`, scroll to the first. */
  highlightSpans(spans, shouldScroll = true) {
    const ranges = spans.map((span) => this.createRange(span));
    CSS.highlights?.set("evidence", new Highlight(...ranges));
    if (shouldScroll && ranges.length) this.scrollToRange(ranges[0]);
  }

  /** Highlight the matches of the global regular expression `pattern`, or none if it is null. */
  highlightMatches(pattern, shouldScroll) {
    const ranges = this.documents.flatMap(({ text }, document) => {
      let [start, previousIndex] = [0, 0];
      const matches = pattern ? [...text.matchAll(pattern)].slice(0, MAX_SEARCH_HIGHLIGHTS) : [];
      return matches.map(({ 0: matchText, index }) => {
        start += Array.from(text.slice(previousIndex, index)).length;
        previousIndex = index;
        return this.createRange({ document, start, end: start + Array.from(matchText).length });
      });
    });
    CSS.highlights?.set("search", new Highlight(...ranges));
    if (shouldScroll && ranges.length) this.scrollToRange(ranges[0]);
  }

  /** Return the user's text selection as {document, start, end}, if it is within one document. */
  getSelectedSpan() {
    const selection = getSelection();
    if (!selection.rangeCount || selection.isCollapsed) return null;
    const range = selection.getRangeAt(0);
    const document = this.documents.findIndex(({ element }) =>
      element.contains(range.commonAncestorContainer),
    );
    if (document < 0) return null;
    const precedingRange = new Range();
    precedingRange.setStart(this.documents[document].element, 0);
    precedingRange.setEnd(range.startContainer, range.startOffset);
    const start = Array.from(precedingRange.toString()).length;
    return { document, start, end: start + Array.from(range.toString()).length };
  }

  scrollToRange(range) {
    const spanRect = range.getBoundingClientRect();
    const paneRect = this.pane.getBoundingClientRect();
    if (spanRect.top < paneRect.top || spanRect.bottom > paneRect.bottom) {
      this.pane.scrollTop += spanRect.top - paneRect.top - paneRect.height / 3;
    }
  }

  createRange({ document: documentIndex, start, end }) {
    const range = new Range();
    range.setStart(...this.findDomPosition(this.documents[documentIndex], start));
    range.setEnd(...this.findDomPosition(this.documents[documentIndex], end));
    return range;
  }

  /** Return the text node that contains a code point offset, and the UTF-16 offset within it. */
  findDomPosition(report, offset) {
    let nextStart = 0;
    report.textNodes ??= Array.from(report.element.childNodes, (child) => {
      const start = nextStart;
      nextStart += Array.from(child.textContent).length;
      return { start, node: child.firstChild ?? child };
    });
    let [low, high] = [0, report.textNodes.length];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (report.textNodes[middle].start <= offset) low = middle;
      else high = middle;
    }
    const { start, node } = report.textNodes[low];
    return [node, sliceText(report.codePoints, start, offset).length];
  }
}
