// The SVG graph, with draggable nodes in a viewport that pans and zooms.

const MAX_LABEL_LENGTH = 26; // code points
const DENSE_EDGE_COUNT = 40; // above this, edge labels appear only on zoom, hover or selection
const MIN_READABLE_SCALE = 0.7;
const VIEWPORT_MARGIN = 20; // pixels
const DRAG_THRESHOLD = 4; // pixels

const isEdge = (item) => Boolean(item?.evidence);
const getEdgeKey = (edge) => `edge ${edge.head} ${edge.tail} ${edge.type}`;

/** Draws each node as a box and each edge as a link, and handles pointer input. */
class GraphView {
  /** `onSelect` receives the clicked edge or node, or null for the background. */
  constructor(svgElement, viewport, onSelect) {
    Object.assign(this, { svgElement, viewport, onSelect, boxes: new Map(), links: [] });
    this.transform = { x: 0, y: 0, scale: 1 };
    this.positions = new Map();
    this.isFitted = true; // false once the user has panned or zoomed
    this.targetsByElement = new WeakMap();
    svgElement.addEventListener("pointerdown", (event) => this.handlePointerDown(event));
    svgElement.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { left, top } = svgElement.getBoundingClientRect();
      const factor = Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002));
      this.zoomBy(factor, event.clientX - left, event.clientY - top);
    });
    new ResizeObserver(() => this.isFitted && this.zoomToFit()).observe(svgElement);
  }

  /** Forget the layout, so that the next graph gets a new one. */
  resetLayout() {
    this.positions = new Map();
  }

  /** Draw `edges` and their nodes. Positions and zoom are kept unless a node was added. */
  async drawGraph(nodesById, edges) {
    const nodeIds = new Set(edges.flatMap((edge) => [edge.head, edge.tail]));
    this.boxes = new Map([...nodeIds].map((id) => [id, this.createBox(nodesById.get(id))]));
    const links = (this.links = edges.map((edge) => this.createLink(edge)));
    const boxes = [...this.boxes.values()];
    const items = [...links, ...boxes];
    setChildren(
      this.viewport,
      items.map((item) => item.element),
    );
    // Measure every label before resizing any box: interleaving them forces one reflow per node.
    for (const box of boxes) box.width = box.label.getComputedTextLength() + 20;
    for (const { rect, width } of boxes) setAttributes(rect, { x: -width / 2, width });
    const needsLayout = boxes.some(({ key }) => !this.positions.has(key));
    this.svgElement.setAttribute("aria-busy", needsLayout);
    if (needsLayout) {
      const positions = await computeLayout(boxes, links);
      if (this.links !== links) return; // a later call has replaced this graph
      this.positions = positions;
      this.svgElement.setAttribute("aria-busy", false);
    }
    for (const box of boxes) box.position = this.positions.get(box.key);
    for (const link of links) {
      link.position = this.positions.get(link.key) ?? findLabelPosition(link, links);
      this.positions.set(link.key, link.position);
    }
    this.updatePositions(boxes, links);
    if (needsLayout) this.zoomToFit();
  }

  createBox(node) {
    const codePoints = Array.from(node.name);
    const isTruncated = codePoints.length > MAX_LABEL_LENGTH;
    const text = isTruncated ? `${sliceText(codePoints, 0, MAX_LABEL_LENGTH - 1)}…` : node.name;
    const label = createSvg("text", {}, text);
    const rect = createSvg("rect", { y: -NODE_HEIGHT / 2, height: NODE_HEIGHT, rx: 8 });
    const title = createSvg("title", {}, `${node.name} (${node.type})`);
    const element = createSvg("g", { class: "node" }, title, rect, label);
    applyTypeColor(element, node.type);
    const box = { key: `node ${node.id}`, node, element, rect, label };
    this.targetsByElement.set(element, { box, selection: node });
    return box;
  }

  createLink(edge) {
    const paths = [createSvg("path", { class: "hit-area" }), createSvg("path", { class: "line" })];
    const label = createSvg("text", {}, edge.type);
    const title = createSvg("title", {}, `${edge.type}, score ${edge.score.toFixed(2)}`);
    const className = edge.inferred ? "edge inferred" : "edge";
    const element = createSvg("g", { class: className }, title, paths, label);
    this.targetsByElement.set(element, { selection: edge });
    const [head, tail] = [this.boxes.get(edge.head), this.boxes.get(edge.tail)];
    return { key: getEdgeKey(edge), edge, head, tail, element, paths, label };
  }

  /** Move the SVG elements of `boxes` and `links` to their current positions. */
  updatePositions(boxes, links) {
    for (const { element, position } of boxes) {
      element.setAttribute("transform", `translate(${position.x} ${position.y})`);
    }
    for (const { head, tail, position, paths, label } of links) {
      const [start, end] = [findBorderPoint(head, position), findBorderPoint(tail, position)];
      // The control point of the quadratic curve whose midpoint is the label's position.
      const [x, y] = ["x", "y"].map((axis) => 2 * position[axis] - (start[axis] + end[axis]) / 2);
      const pathData = `M${start.x} ${start.y}Q${x} ${y} ${end.x} ${end.y}`;
      for (const path of paths) path.setAttribute("d", pathData);
      setAttributes(label, { x: position.x, y: position.y });
    }
  }

  /** Outline the nodes that satisfy `isMatch`. */
  highlightMatches(isMatch) {
    for (const { node, element } of this.boxes.values()) {
      element.classList.toggle("match", isMatch(node));
    }
  }

  /** Pan and zoom to an edge or a node, unless it is already visible and readable. */
  revealSelection(selection) {
    const boxes = (isEdge(selection) ? [selection.head, selection.tail] : [selection.id]).map(
      (id) => this.boxes.get(id),
    );
    if (!boxes.every((box) => box?.position)) return;
    const bounds = getBounds(boxes);
    const { x, y, scale } = this.transform;
    const isVisible =
      x + bounds.left * scale >= 0 &&
      y + bounds.top * scale >= 0 &&
      x + bounds.right * scale <= this.svgElement.clientWidth &&
      y + bounds.bottom * scale <= this.svgElement.clientHeight;
    if (!isVisible || scale < MIN_READABLE_SCALE) this.zoomToBounds(bounds, Math.max(scale, 1));
  }

  /** Highlight the selected edge, or the selected node's edges, with the nodes at their ends. */
  highlightSelection(selection) {
    const selectedBoxes = new Set();
    for (const { edge, head, tail, element } of this.links) {
      const isSelected = [edge, head.node, tail.node].includes(selection);
      element.classList.toggle("selected", isSelected);
      if (isSelected) selectedBoxes.add(head).add(tail);
    }
    for (const box of this.boxes.values()) {
      box.element.classList.toggle("selected", selectedBoxes.has(box));
    }
    this.svgElement.classList.toggle("has-selection", selectedBoxes.size > 0);
  }

  zoomToFit() {
    const boxes = [...this.boxes.values()].filter((box) => box.position);
    if (boxes.length) this.zoomToBounds(getBounds(boxes), 1.2);
    this.isFitted = true;
  }

  zoomToBounds({ left, top, right, bottom }, maxScale) {
    const { clientWidth, clientHeight } = this.svgElement;
    const scale = Math.min(
      clientWidth / (right - left + 2 * VIEWPORT_MARGIN),
      clientHeight / (bottom - top + 2 * VIEWPORT_MARGIN),
      maxScale,
    );
    const x = (clientWidth - (left + right) * scale) / 2;
    const y = (clientHeight - (top + bottom) * scale) / 2;
    this.setTransform({ x, y, scale });
  }

  /** Multiply the scale by `factor`, keeping the point (x, y) of the SVG element fixed. */
  zoomBy(factor, x = this.svgElement.clientWidth / 2, y = this.svgElement.clientHeight / 2) {
    const previous = this.transform;
    const scale = Math.min(4, Math.max(0.02, previous.scale * factor));
    const ratio = scale / previous.scale;
    this.setTransform({ x: x - (x - previous.x) * ratio, y: y - (y - previous.y) * ratio, scale });
  }

  setTransform({ x, y, scale }) {
    this.transform = { x, y, scale };
    this.isFitted = false;
    this.viewport.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.svgElement.classList.toggle("dense", this.links.length > DENSE_EDGE_COUNT && scale < 1);
  }

  /** Drag a node or pan the viewport if the pointer moves; otherwise select the target. */
  handlePointerDown(downEvent) {
    if (downEvent.button || !downEvent.isPrimary) return;
    const { svgElement } = this;
    const targetElement = downEvent.target.closest(".node, .edge");
    const { box, selection = null } = this.targetsByElement.get(targetElement) ?? {};
    const { x, y } = box?.position ?? this.transform;
    const incidentLinks = this.links.filter(({ head, tail }) => head === box || tail === box);
    let isDragging = false;
    svgElement.setPointerCapture(downEvent.pointerId);
    svgElement.onpointermove = (event) => {
      const [dx, dy] = [event.clientX - downEvent.clientX, event.clientY - downEvent.clientY];
      isDragging ||= Math.hypot(dx, dy) > DRAG_THRESHOLD;
      if (!isDragging) return;
      const { scale } = this.transform;
      if (!box) return this.setTransform({ x: x + dx, y: y + dy, scale });
      const [stepX, stepY] = [x + dx / scale - box.position.x, y + dy / scale - box.position.y];
      for (const item of [box, ...incidentLinks]) {
        const fraction = item === box ? 1 : 0.5; // a label stays midway between its two nodes
        item.position.x += fraction * stepX;
        item.position.y += fraction * stepY;
      }
      this.updatePositions([box], incidentLinks);
    };
    svgElement.onpointerup = svgElement.onpointercancel = (event) => {
      svgElement.onpointermove = svgElement.onpointerup = svgElement.onpointercancel = null;
      if (!isDragging && event.type === "pointerup") this.onSelect(selection);
    };
  }
}

/** Return a position beside the midpoint of a new link, clear of links between the same nodes. */
function findLabelPosition(link, links) {
  const ends = [link.head, link.tail];
  const siblings = links.filter(({ head, tail }) => ends.includes(head) && ends.includes(tail));
  const [from, to] = ends.sort((a, b) => a.node.id - b.node.id).map((box) => box.position);
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const offset = (siblings.length - 1) * NODE_HEIGHT + siblings.indexOf(link) * LABEL_HEIGHT;
  const normalScale = offset / (Math.hypot(dx, dy) || 1);
  return { x: from.x + dx / 2 - dy * normalScale, y: from.y + dy / 2 + dx * normalScale };
}

/** Return the rectangle that contains `boxes`. */
function getBounds(boxes) {
  return {
    left: Math.min(...boxes.map(({ position, width }) => position.x - width / 2)),
    right: Math.max(...boxes.map(({ position, width }) => position.x + width / 2)),
    top: Math.min(...boxes.map(({ position }) => position.y - NODE_HEIGHT / 2)),
    bottom: Math.max(...boxes.map(({ position }) => position.y + NODE_HEIGHT / 2)),
  };
}

/** Return where the line from the center of `box` to `point` crosses the box's border. */
function findBorderPoint(box, point) {
  const { x, y } = box.position;
  const [dx, dy] = [point.x - x, point.y - y];
  const fraction = Math.min(
    1,
    (box.width / 2 + 2) / Math.abs(dx),
    (NODE_HEIGHT / 2 + 2) / Math.abs(dy),
  );
  return { x: x + dx * fraction, y: y + dy * fraction };
}
