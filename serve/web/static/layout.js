// Computes the graph's layout with the force simulation of vis-network.

const NODE_HEIGHT = 28; // pixels
const LABEL_HEIGHT = 14; // pixels
// The simulation treats nodes as circles. Boxes are wide, so its result is stretched horizontally.
const HORIZONTAL_STRETCH = 2;
const MAX_EXPANSION = 1.8;
// Kamada-Kawai initialization avoids tangles, but takes cubic time.
const MAX_INITIALIZED_NODES = 250;

/**
 * Resolve to a map from the key of each box and link to its {x, y}.
 * A link is simulated as a small node between its ends, which reserves space for its label and
 * separates parallel edges.
 */
async function computeLayout(boxes, links) {
  const nodes = [
    ...boxes.map(({ key, width }) => ({ id: key, size: width / 2 / HORIZONTAL_STRETCH })),
    ...links.map(({ key }) => ({ id: key, size: LABEL_HEIGHT / 2, mass: 0.5 })),
  ];
  const edges = links.flatMap(({ key, head, tail }) => [
    { from: head.key, to: key },
    { from: key, to: tail.key },
  ]);
  const network = new vis.Network(
    document.createElement("div"),
    { nodes, edges },
    {
      nodes: { shape: "dot" },
      edges: { smooth: false },
      layout: {
        randomSeed: 1,
        improvedLayout: nodes.length <= MAX_INITIALIZED_NODES,
        clusterThreshold: MAX_INITIALIZED_NODES,
      },
      physics: {
        barnesHut: {
          gravitationalConstant: -900,
          centralGravity: 0.25,
          springLength: 20,
          springConstant: 0.04,
          damping: 0.3,
          avoidOverlap: 0.2,
        },
        stabilization: { iterations: 400, fit: false },
      },
    },
  );
  await new Promise((resolve) => network.once("stabilizationIterationsDone", resolve));
  const positions = new Map(Object.entries(network.getPositions()));
  network.destroy();
  rotateToLandscape([...positions.values()]);
  for (const position of positions.values()) position.x *= HORIZONTAL_STRETCH;
  const expansion = computeExpansion(boxes.map((box) => ({ ...box, ...positions.get(box.key) })));
  for (const position of positions.values()) {
    position.x *= expansion;
    position.y *= expansion;
  }
  return positions;
}

/** Rotate `points` in place so that their principal axis is horizontal, as the pane is wide. */
function rotateToLandscape(points) {
  const mean = (getValue) =>
    points.reduce((sum, point) => sum + getValue(point), 0) / points.length;
  const [meanX, meanY] = [mean(({ x }) => x), mean(({ y }) => y)];
  const covariance = mean(({ x, y }) => (x - meanX) * (y - meanY));
  const varianceDifference = mean(({ x, y }) => (x - meanX) ** 2 - (y - meanY) ** 2);
  const angle = Math.atan2(2 * covariance, varianceDifference) / 2;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  for (const point of points) {
    [point.x, point.y] = [point.x * cos + point.y * sin, point.y * cos - point.x * sin];
  }
}

/** Return the factor, from 1 to MAX_EXPANSION, by which distances must grow to separate boxes. */
function computeExpansion(boxes) {
  let factor = 1;
  for (const [index, first] of boxes.entries()) {
    for (const second of boxes.slice(index + 1)) {
      const xFactor = ((first.width + second.width) / 2 + 4) / Math.abs(first.x - second.x);
      const yFactor = (NODE_HEIGHT + 4) / Math.abs(first.y - second.y);
      factor = Math.max(factor, Math.min(xFactor, yFactor));
    }
  }
  return Math.min(factor, MAX_EXPANSION);
}
