// Synchronizes the text, graph, list and evidence panes on one analysis and selection.

const ZOOM_STEP = 1.3;
// Larger graphs are unreadable and slow to lay out. The lists always have every edge.
const MAX_DRAWN_EDGES = 250;
const MAX_DRAWN_INDICATOR_EDGES = 15;

/** The controller of the four panes. Its selection is an edge, a node or null. */
class Viewer {
  /** `onExplain` renders an explanation into a card; `renderControls` returns review controls. */
  constructor({ onExplain, renderControls } = {}) {
    Object.assign(this, { onExplain, renderControls, analysis: null, selection: null });
    this.graphView = new GraphView(getById("graph"), getById("viewport"), (selection) =>
      this.setSelection(selection, { revealInGraph: false }),
    );
    this.listView = new ListView(getById("tabs"), getById("list"), (selection) =>
      this.setSelection(selection),
    );
    getById("score").addEventListener("input", () => this.applyFilters());
    getById("infer").addEventListener("change", () => this.applyFilters());
    getById("search").addEventListener("input", () => this.applySearch(true));
    getById("zoom-in").addEventListener("click", () => this.graphView.zoomBy(ZOOM_STEP));
    getById("zoom-out").addEventListener("click", () => this.graphView.zoomBy(1 / ZOOM_STEP));
    getById("fit").addEventListener("click", () => this.graphView.zoomToFit());
  }

  get minScore() {
    return getById("score").valueAsNumber;
  }

  get includesInferred() {
    return getById("infer").checked;
  }

  /** Display a new `analysis`, which is the JSON of the `graph` output format. */
  showAnalysis(analysis) {
    getById("viewer").hidden = false;
    getById("search").value = "";
    getById("text").scrollTop = 0;
    this.graphView.resetLayout();
    this.updateAnalysis(analysis, () => false);
  }

  /** Display a revision of the analysis, and select the edge or node that `isSelected` accepts. */
  updateAnalysis(analysis, isSelected) {
    this.analysis = analysis;
    this.nodesById = new Map(analysis.nodes.map((node) => [node.id, node]));
    this.selection = [...analysis.edges, ...analysis.nodes].find(isSelected) ?? null;
    this.showMessages();
    const entityTypes = [...new Set(analysis.nodes.map((node) => node.type))].sort();
    setChildren(
      getById("legend"),
      entityTypes.map((type) => renderChip({ type, name: type })),
    );
    this.reportText = new ReportText(getById("text"), analysis, (node) =>
      this.setSelection(node, { revealInText: false }),
    );
    this.applyFilters();
  }

  showMessages() {
    const { tlp, errors, notes, min_score: minScore, stated_only: isStatedOnly } = this.analysis;
    setChildren(getById("tlp"), `TLP:${tlp}`).hidden = !tlp;
    getById("tlp").dataset.marking = tlp ?? "";
    const warnings = [
      ...notes,
      minScore > 0 && `This graph was saved without scores below ${minScore}.`,
      isStatedOnly && "This graph was saved without inferred edges.",
    ];
    setChildren(
      getById("messages"),
      errors.map((error) => createHtml("p", { class: "error" }, error)),
      warnings.map((warning) => warning && createHtml("p", { class: "muted" }, warning)),
    );
  }

  /** Redraw with what passes the score and inference filters, as `apply_filters` defines them. */
  applyFilters() {
    const { minScore, includesInferred, analysis } = this;
    getById("score-value").value = minScore.toFixed(2);
    this.visibleEdges = analysis.edges
      .filter((edge) => includesInferred || edge.accepted || !edge.inferred)
      .filter((edge) => edge.score >= minScore)
      .sort((a, b) => b.score - a.score);
    const connectedIds = new Set(this.visibleEdges.flatMap((edge) => [edge.head, edge.tail]));
    this.visibleNodes = analysis.nodes.filter(
      (node) => node.score >= minScore || connectedIds.has(node.id),
    );
    this.drawGraph();
    this.applySearch(false);
    const isVisible = [...this.visibleEdges, ...this.visibleNodes].includes(this.selection);
    this.setSelection(isVisible ? this.selection : null, {
      revealInGraph: false,
      revealInText: false,
    });
  }

  drawGraph() {
    const isIndicatorEdge = (edge) => Boolean(this.nodesById.get(edge.head).kind);
    let edges = this.visibleEdges;
    if (edges.filter(isIndicatorEdge).length > MAX_DRAWN_INDICATOR_EDGES) {
      edges = edges.filter((edge) => !isIndicatorEdge(edge));
    }
    edges = edges.slice(0, MAX_DRAWN_EDGES);
    const omittedCount = this.visibleEdges.length - edges.length;
    const caption = omittedCount > 0 && `${omittedCount} more relations are in the lists only.`;
    setChildren(getById("graph-caption"), caption);
    this.graphView.drawGraph(this.nodesById, edges);
  }

  /** Restrict the lists to the search text, and highlight it in the graph and the report. */
  applySearch(shouldScroll) {
    const query = getById("search").value.trim().toLowerCase();
    const isMatch = (node) =>
      [node.name, ...node.aliases, node.link?.id].some((name) =>
        name?.toLowerCase().includes(query),
      );
    const threatNames = new Map();
    for (const { head, tail, type } of this.visibleEdges) {
      if (type !== "indicates") continue;
      threatNames.set(head, [...(threatNames.get(head) ?? []), this.nodesById.get(tail).name]);
    }
    this.listView.showItems({
      nodesById: this.nodesById,
      threatNames,
      nodes: this.visibleNodes.filter(isMatch),
      edges: this.visibleEdges.filter(
        ({ head, tail, type }) =>
          type.includes(query) || [head, tail].some((id) => isMatch(this.nodesById.get(id))),
      ),
    });
    this.graphView.highlightMatches((node) => query !== "" && isMatch(node));
    const escapedQuery = query.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
    this.reportText.highlightMatches(query ? new RegExp(escapedQuery, "giu") : null, shouldScroll);
  }

  /** Select an edge, a node or null, and show its details in the evidence pane. */
  setSelection(selection, { revealInGraph = true, revealInText = true } = {}) {
    this.selection = selection;
    this.graphView.highlightSelection(selection);
    this.listView.highlightSelection(selection, revealInGraph || revealInText);
    this.reportText.highlightSpans(selection?.mentions ?? [], revealInText);
    const pane = getById("evidence");
    if (!selection) {
      setChildren(pane, createMutedText("Select a relation or an entity to see its evidence."));
      return;
    }
    const title = isEdge(selection)
      ? renderTriple(selection, this.nodesById)
      : renderChip(selection);
    setChildren(
      pane,
      createHtml("h3", {}, title),
      this.renderControls?.(selection),
      isEdge(selection) ? renderEdgeDetails(selection, this) : renderNodeDetails(selection, this),
    );
    pane.scrollTop = 0;
    if (revealInGraph) this.graphView.revealSelection(selection);
    // In a narrow window, the panes are stacked and this one may be off screen.
    if (revealInText) pane.scrollIntoView({ block: "nearest" });
  }
}
