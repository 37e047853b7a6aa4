// The tabbed lists of relations, techniques, indicators and other entities.

// ATT&CK's order. Tactics that are not listed here come last.
const TACTIC_ORDER = [
  ...["reconnaissance", "resource-development", "initial-access", "execution", "persistence"],
  ...["privilege-escalation", "defense-evasion", "stealth", "defense-impairment"],
  ...["credential-access", "discovery", "lateral-movement", "collection", "command-and-control"],
  ...["exfiltration", "impact"],
];
const ROLE_ORDER = ["malicious", "benign", "reference"];

/** Renders the active list. It is one tab stop, within which the arrow keys move the focus. */
class ListView {
  /** `onSelect` receives the edge or node of a clicked row. */
  constructor(tabBar, container, onSelect) {
    Object.assign(this, { tabBar, container, onSelect, activeTab: "Relations" });
    container.addEventListener("keydown", (event) => this.handleKeyDown(event));
  }

  /** List `edges` and `nodes`. `threatNames` maps an indicator's id to the names it indicates. */
  showItems({ nodesById, edges, nodes, threatNames }) {
    Object.assign(this, { nodesById, threatNames });
    this.itemsByTab = {
      Relations: edges,
      Techniques: nodes.filter((node) => node.type === "Technique"),
      Indicators: nodes.filter((node) => node.kind),
      Entities: nodes.filter((node) => !node.kind && node.type !== "Technique"),
    };
    const tabs = Object.entries(this.itemsByTab).map(([name, items]) => {
      const label = [`${name} `, createMutedText(`${items.length}`)];
      const button = createButton(label, () => this.activateTab(name));
      return setAttributes(button, { value: name });
    });
    setChildren(this.tabBar, tabs);
    this.activateTab(this.activeTab);
  }

  activateTab(name) {
    const scrollTop = name === this.activeTab ? this.container.scrollTop : 0;
    this.activeTab = name;
    for (const tab of this.tabBar.children) tab.setAttribute("aria-pressed", tab.value === name);
    this.itemsByRow = new Map();
    const items = this.itemsByTab[name];
    const renderers = {
      Relations: () => items.map((edge) => this.renderEdgeRow(edge)),
      Techniques: () => this.renderTechniques(items),
      Indicators: () => this.renderIndicators(items),
      Entities: () => this.renderEntities(items),
    };
    setChildren(this.container, items.length ? renderers[name]() : createMutedText("None."));
    this.container.scrollTop = scrollTop;
    this.highlightSelection(this.selection, false);
  }

  highlightSelection(selection, shouldScroll = true) {
    this.selection = selection;
    const rows = [...this.itemsByRow.keys()];
    const selectedRow = rows.find((row) => this.itemsByRow.get(row) === selection);
    for (const [row, item] of this.itemsByRow) {
      const tabindex = row === (selectedRow ?? rows[0]) ? 0 : -1;
      setAttributes(row, { "aria-current": item === selection, tabindex });
    }
    const isFocused = this.container.contains(document.activeElement);
    if (shouldScroll && !isFocused) selectedRow?.scrollIntoView({ block: "nearest" });
  }

  renderRow(item, label, ...remarks) {
    const remarkText = [...remarks, item.accepted && "accepted"].filter(Boolean).join(" · ");
    const children = [createHtml("span", {}, label), " ", createMutedText(remarkText)];
    const row = createButton(children, () => this.onSelect(item));
    this.itemsByRow.set(row, item);
    return setAttributes(row, { class: "item" });
  }

  renderEdgeRow(edge) {
    const label = renderTriple(edge, this.nodesById);
    return this.renderRow(edge, label, edge.inferred && "inferred", formatScore(edge));
  }

  renderTechniques(nodes) {
    const entries = nodes.flatMap((node) =>
      (node.tactics.length ? node.tactics : ["other"]).map((tactic) => ({ tactic, node })),
    );
    return groupInOrder(entries, (entry) => entry.tactic, TACTIC_ORDER).map(([tactic, group]) => [
      createHtml("h3", {}, tactic.replaceAll("-", " ")),
      group.map(({ node }) => this.renderRow(node, node.name, node.link?.id, formatScore(node))),
    ]);
  }

  renderIndicators(nodes) {
    const groups = groupInOrder(nodes, (node) => node.role ?? "unknown", ROLE_ORDER);
    return groups.map(([role, group]) => {
      const copyButton = createButton(`Copy ${group.length}`, () => {
        copyText(group.map((node) => `${node.name}\n`).join(""));
        setChildren(copyButton, `Copied ${group.length}`);
      });
      const renderIndicator = (node) => {
        const threats = this.threatNames.get(node.id)?.join(", ");
        const port = node.port && `port ${node.port}`;
        return this.renderRow(node, node.name, node.kind, port, threats);
      };
      const heading = createHtml("div", { class: "row" }, createHtml("h3", {}, role), copyButton);
      return [heading, group.map(renderIndicator)];
    });
  }

  renderEntities(nodes) {
    const groups = groupInOrder(nodes, (node) => node.type, [...HUES_BY_TYPE.keys()]);
    return groups.map(([type, group]) => [
      createHtml("h3", {}, type),
      group.map((node) => this.renderRow(node, renderChip(node), formatScore(node))),
    ]);
  }

  handleKeyDown(event) {
    const rows = [...this.itemsByRow.keys()];
    const index = rows.indexOf(event.target);
    const targets = { ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: rows.length - 1 };
    const nextRow = rows[targets[event.key]];
    if (!nextRow) return;
    event.preventDefault();
    nextRow.focus();
  }
}

const formatScore = (item) => !item.accepted && item.score.toFixed(2);

/** Return [key, items] pairs, sorted as in `order`. Keys that it lacks come last. */
function groupInOrder(items, getKey, order) {
  const getRank = (key) => (order.includes(key) ? order.indexOf(key) : order.length);
  return [...Map.groupBy(items, getKey)].sort(([a], [b]) => getRank(a) - getRank(b));
}
