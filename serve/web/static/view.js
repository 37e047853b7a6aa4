// The entry point of the saved view, whose analysis is embedded in the HTML file.

const graphJson = getById("analysis").textContent;
const analysis = JSON.parse(graphJson);
const reviewState = analysis.review.length ? "reviewed" : "unreviewed";
setChildren(getById("model"), `Extracted by ${analysis.model}, ${reviewState}`);
getById("infer").parentElement.hidden = !analysis.edges.some((edge) => edge.inferred);
getById("save-graph").addEventListener("click", () => {
  const stem = decodeURIComponent(location.pathname.split("/").pop()).replace(/\.html?$/, "");
  saveBlob(new Blob([graphJson], { type: "application/json" }), `${stem}.graph.json`);
});
new Viewer().showAnalysis(analysis);
