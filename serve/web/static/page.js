// The entry point of the page at /. It extracts once; reviews and downloads post the graph back.

const MAX_UNDO_STEPS = 50;
const viewer = new Viewer({
  onExplain: explainEvidence,
  renderControls: (selection) => reviewControls.renderControls(selection),
});
const reviewControls = new ReviewControls(viewer, submitAction);
let serverInfo = null;
let undoStack = [];
let hasUnsavedReview = false;
let isStoredInTab = true;
let isInferInitialized = false;
let abortController = null;
// Review actions and downloads run in order, so that each sees the result of the previous one.
let pendingTasks = Promise.resolve();

/** Run `task`, showing `statusText` until it ends and its error message if it fails. */
async function runWithStatus(statusText, task) {
  setChildren(getById("error"));
  const statusElement = createHtml("span", {}, `${statusText} `);
  if (statusText) getById("status").append(statusElement);
  try {
    await task();
  } catch (error) {
    if (error.name !== "AbortError") setChildren(getById("error"), error.message);
  } finally {
    statusElement.remove();
  }
}

function enqueueTask(statusText, task) {
  pendingTasks = pendingTasks.then(() => runWithStatus(statusText, task));
}

/** Fetch /info, show the model's name and training corpus, and return the response body. */
async function refreshModelInfo() {
  const info = await (await sendRequest("info")).json();
  serverInfo = info;
  showModelName();
  setChildren(getById("training-note"), info.trained_on.note);
  getById("subject-field").hidden = !info.infer_by_default;
  if (!isInferInitialized) getById("infer").checked = info.infer_by_default;
  isInferInitialized = true;
  reviewControls.labels = info.labels;
  return info;
}

/** Name the server's model, or that of a reopened graph if it is another one. */
function showModelName() {
  const graphModel = viewer.analysis?.model;
  if (graphModel !== undefined && !serverInfo?.model.includes(graphModel)) {
    setChildren(getById("model"), `Extracted by ${graphModel}`).title = "";
    return;
  }
  const { corpus, note } = serverInfo.trained_on;
  setChildren(getById("model"), `${serverInfo.model}, trained on ${corpus}`).title = note ?? "";
}

/** Display the graph that `fetchGraph(info, signal)` responds with, replacing the current one. */
function loadGraph(statusText, fetchGraph) {
  if (hasUnsavedReview && !confirm("Discard the review that has not been saved?")) return;
  abortController?.abort(); // a slow response must not replace that of a later request
  abortController = new AbortController();
  const { signal } = abortController;
  runWithStatus(statusText, async () => {
    const info = await refreshModelInfo(); // the server may have reloaded its model
    const analysis = await (await fetchGraph(info, signal)).json();
    hasUnsavedReview = false;
    getById("subject").value = ""; // the form is hidden, and must not affect the next dropped file
    showGraph(analysis);
  });
}

function showGraph(analysis) {
  undoStack = [];
  getById("actions").hidden = getById("new-report").hidden = false;
  setFormVisible(false);
  viewer.showAnalysis(analysis);
  showModelName();
  updateReviewState();
}

/** Post `payload` ({text} or a FormData of files) to /extract. */
function requestExtraction(payload, signal) {
  // Inferred edges are always requested, so that their checkbox is only a filter.
  const query = new URLSearchParams({ format: "graph", infer: true });
  const subject = getById("subject").value.trim();
  if (subject && !getById("subject-field").hidden) query.set("subject", subject);
  return sendRequest(`extract?${query}`, payload, signal);
}

/** Extract from report files, or reopen a saved review. */
function openFiles(files) {
  if (!files.length) return;
  const isSavedReview = files.length === 1 && /\.json$/i.test(files[0].name);
  loadGraph(isSavedReview ? "Opening…" : "Extracting…", async ({ limits }, signal) => {
    // Check the size here: browsers do not expose the response to an interrupted upload.
    if (files.reduce((sum, file) => sum + file.size, 0) > limits.upload_bytes) {
      const limitText = limits.upload_bytes.toLocaleString("en");
      throw new Error(`The upload exceeds the limit of ${limitText} bytes.`);
    }
    const form = new FormData();
    for (const file of files) {
      const bytes = await file.arrayBuffer().catch(() => {
        throw new Error(`${file.name} cannot be opened. If it is a directory, drop its files.`);
      });
      form.append("file", new Blob([bytes], { type: isSavedReview ? JSON_TYPE : "" }), file.name);
    }
    if (isSavedReview) return sendRequest("export?format=graph", form.get("file"), signal);
    return requestExtraction(form, signal);
  });
}

function setFormVisible(isVisible) {
  getById("input").hidden = !isVisible;
  getById("new-report").setAttribute("aria-expanded", isVisible);
  if (isVisible) getById("report").select();
}

/** Apply a review action, then select the edge or node that satisfies `isSelected`. */
function submitAction(action, isSelected) {
  const reportUndoStack = undoStack; // each report has its own, so this identifies the report
  enqueueTask("", async () => {
    if (undoStack !== reportUndoStack) return;
    const graph = viewer.analysis;
    const revision = await (await sendRequest("review", { graph, actions: [action] })).json();
    if (undoStack !== reportUndoStack) return;
    if (undoStack.push(graph) > MAX_UNDO_STEPS) undoStack.shift();
    showRevision(revision, isSelected);
  });
}

function showRevision(analysis, isSelected) {
  hasUnsavedReview = analysis.review.length > 0;
  viewer.updateAnalysis(analysis, isSelected);
  updateReviewState();
}

function updateReviewState() {
  const { review } = viewer.analysis;
  const countText = review.length === 1 ? "1 action" : `${review.length} actions`;
  const summary = review.length ? `${countText}. Last: ${review.at(-1)}` : "Not reviewed yet";
  setChildren(getById("review-summary"), summary).title = review.join("\n");
  getById("undo").disabled = !undoStack.length;
  storeInTab();
}

/** Keep the graph and the filters in this tab's history entry, which survives a reload. */
function storeInTab() {
  const { analysis, minScore, includesInferred } = viewer;
  try {
    history.replaceState({ analysis, minScore, includesInferred, hasUnsavedReview }, "");
    isStoredInTab = true;
  } catch {
    history.replaceState(null, ""); // too large; an outdated review must not be restored
    isStoredInTab = false;
  }
}

function restoreFromTab({ analysis, minScore, includesInferred, ...state }) {
  getById("score").value = minScore;
  getById("infer").checked = includesInferred;
  isInferInitialized = true;
  hasUnsavedReview = state.hasUnsavedReview;
  showGraph(analysis);
}

/** Save the displayed graph as /export converts it for `parameters`. */
async function downloadOutput(parameters) {
  const query = new URLSearchParams(parameters);
  const response = await sendRequest(`export?${query}`, viewer.analysis);
  const [, encodedName] = response.headers.get("Content-Disposition").split("UTF-8''");
  saveBlob(await response.blob(), decodeURIComponent(encodedName));
}

getById("input").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = getById("report").value;
  if (text.trim()) loadGraph("Extracting…", (info, signal) => requestExtraction({ text }, signal));
  else setChildren(getById("error"), "Paste a report or choose a file first.");
});
getById("report").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) getById("input").requestSubmit();
});
getById("choose-files").addEventListener("click", () => getById("files").click());
getById("files").addEventListener("change", ({ target }) => {
  openFiles([...target.files]);
  target.value = ""; // otherwise, choosing the same file again fires no change event
});
getById("new-report").addEventListener("click", () => setFormVisible(getById("input").hidden));
for (const id of ["score", "infer"]) getById(id).addEventListener("change", storeInTab);
getById("undo").addEventListener("click", () =>
  enqueueTask("", () => undoStack.length && showRevision(undoStack.pop(), () => false)),
);
getById("save-review").addEventListener("click", () =>
  enqueueTask("Preparing the file…", async () => {
    await downloadOutput({ format: "graph" });
    hasUnsavedReview = false;
    storeInTab();
  }),
);
for (const button of getById("downloads").querySelectorAll("button")) {
  button.addEventListener("click", () => {
    const filters = { infer: viewer.includesInferred, min_score: viewer.minScore };
    enqueueTask("Preparing the file…", () => downloadOutput({ format: button.value, ...filters }));
  });
}
for (const eventType of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(eventType, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("drag-over", eventType === "dragover");
    if (eventType === "drop") openFiles([...event.dataTransfer.files]);
  });
}
addEventListener("beforeunload", (event) => {
  if (!isStoredInTab) event.preventDefault();
});
if (history.state?.analysis) restoreFromTab(history.state);
runWithStatus("", refreshModelInfo);
