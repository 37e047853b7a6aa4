// The review controls. They only describe actions: the server's /review applies them.

/** Create a menu of [value, text] `options` that calls `onChoose` with the chosen value. */
function createMenu(title, options, onChoose) {
  const onchange = ({ target }) => {
    const index = target.selectedIndex - 1;
    target.selectedIndex = 0;
    onChoose(options[index][0]);
  };
  // A closed <select> changes on these keys, which would apply an action without showing the menu.
  const onkeydown = (event) => {
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
    if (isShortcut || !/^(.|Arrow.*|Page.*|Home|End)$/.test(event.key)) return;
    event.preventDefault();
    event.target.showPicker();
  };
  return createHtml(
    "select",
    { "aria-label": title, onchange, onkeydown },
    createHtml("option", { hidden: "" }, `${title}…`),
    options.map(([, text]) => createHtml("option", {}, text)),
  );
}

const toOptions = (labels) => labels.map((label) => [label, label]);

/** Renders the controls for the selected edge, node or text, and passes on their actions. */
class ReviewControls {
  /** `onAction` receives an action, and a predicate for the edge or node to select afterwards. */
  constructor(viewer, onAction) {
    Object.assign(this, { viewer, onAction, labels: { entities: [], relations: [] } });
    this.addNodeBar = createHtml("div", { id: "add-node", class: "review", hidden: "" });
    getById("report-pane").append(this.addNodeBar);
    document.addEventListener("selectionchange", () => this.showAddNodeBar());
    document.addEventListener("pointerdown", ({ target }) => {
      if (!this.addNodeBar.contains(target)) this.addNodeBar.hidden = true;
    });
  }

  renderControls(selection) {
    const controls = isEdge(selection)
      ? this.renderEdgeControls(selection)
      : this.renderNodeControls(selection);
    return createHtml("div", { class: "review", role: "group", "aria-label": "Review" }, controls);
  }

  renderEdgeControls(edge) {
    const { head, type, tail } = edge;
    const submit = (action, fields, result) =>
      this.onAction({ action, head, type, tail, ...fields }, matchEdge({ ...edge, ...result }));
    return [
      !edge.accepted && createButton("Accept", () => submit("accept_edge")),
      createButton("Reject", () => submit("reject_edge")),
      createButton("Reverse", () => submit("reverse_edge", {}, { head: tail, tail: head })),
      createMenu("Retype", toOptions(this.labels.relations), (newType) =>
        submit("retype_edge", { new_type: newType }, { type: newType }),
      ),
    ];
  }

  renderNodeControls(node) {
    const submit = (action, fields = {}) => {
      const isResult = (item) => item.id === (fields.into ?? node.id);
      this.onAction({ action, node: node.id, ...fields }, isResult);
    };
    const otherNodes = this.viewer.visibleNodes
      .filter((other) => other !== node && !other.kind)
      .sort((a, b) => a.name.localeCompare(b.name))
      .map((other) => [other.id, `${other.name} (${other.type})`]);
    const entityTypes = toOptions(this.labels.entities.filter((type) => type !== "Indicator"));
    const menus = node.kind
      ? createMenu("Role", toOptions(ROLE_ORDER), (role) => submit("set_role", { role }))
      : [
          createMenu("Retype", entityTypes, (type) => submit("retype_node", { type })),
          createMenu("Merge into", otherNodes, (into) => submit("merge_nodes", { into })),
        ];
    return [
      !node.accepted && createButton("Accept", () => submit("accept_node")),
      createButton("Reject", () => submit("reject_node")),
      menus,
      this.renderAddEdgeMenu(node, otherNodes),
    ];
  }

  /** Render a menu of relation types. Choosing one replaces it with a menu of tail nodes. */
  renderAddEdgeMenu(node, tailOptions) {
    const typeMenu = createMenu("Add relation", toOptions(this.labels.relations), (type) => {
      const tailMenu = createMenu(`${type} what`, tailOptions, (tail) => {
        const edge = { head: node.id, type, tail };
        this.onAction({ action: "add_edge", ...edge }, matchEdge(edge));
      });
      typeMenu.replaceWith(tailMenu);
      tailMenu.focus();
    });
    return typeMenu;
  }

  /** Offer to add the text that is selected in the report as an entity. */
  showAddNodeBar() {
    const span = this.viewer.reportText?.getSelectedSpan();
    if (!span) return;
    const nameInput = createHtml("input", {
      type: "text",
      size: 16,
      "aria-label": "Name",
      placeholder: "Name, if different",
      title: "For text that only describes the entity, such as a technique’s ATT&CK id",
    });
    const overlapsSpan = ({ document, start, end }) =>
      document === span.document && start < span.end && span.start < end;
    const menu = createMenu("Add as", toOptions(this.labels.entities), (type) => {
      this.addNodeBar.hidden = true;
      this.onAction(
        { action: "add_node", ...span, type, name: nameInput.value.trim() || null },
        (item) => item.type === type && item.mentions?.some(overlapsSpan),
      );
    });
    setChildren(this.addNodeBar, "Selected text", nameInput, menu).hidden = false;
  }
}

const matchEdge = (edge) => (item) => isEdge(item) && getEdgeKey(item) === getEdgeKey(edge);
