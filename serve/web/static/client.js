// The HTTP client for the server that served the page. The API token is kept in memory only.

const JSON_TYPE = "application/json";
let apiToken = "";
let pendingTokenPrompt = null;

/**
 * Send a GET request, or POST `payload` as a form, a blob or JSON, and return the response.
 * Prompts for the API token after a 401. Throws the server's `detail` after any other error status.
 */
async function sendRequest(path, payload, signal) {
  const isJson = payload && !(payload instanceof FormData || payload instanceof Blob);
  const body = isJson ? JSON.stringify(payload) : payload;
  const method = body ? "POST" : "GET";
  for (;;) {
    const sentToken = apiToken;
    const headers = {
      ...(isJson && { "Content-Type": JSON_TYPE }),
      ...(sentToken && { Authorization: `Bearer ${sentToken}` }),
    };
    const response = await fetch(path, { method, headers, body, signal }).catch((error) => {
      throw signal?.aborted ? error : new Error("The server could not be reached.");
    });
    if (response.ok) return response;
    if (response.status === 401 && (sentToken !== apiToken || (await promptForToken()))) continue;
    const { detail } = await response.json().catch(() => ({}));
    throw new Error(detail ?? `The server returned ${response.status} ${response.statusText}.`);
  }
}

/** Resolve to whether the user submitted a token. Concurrent calls share one dialog. */
function promptForToken() {
  pendingTokenPrompt ??= new Promise((resolve) => {
    const dialog = getById("sign-in");
    getById("token-error").hidden = !apiToken;
    getById("token").value = dialog.returnValue = "";
    dialog.onclose = () => {
      const isSubmitted = dialog.returnValue === "submit";
      if (isSubmitted) apiToken = getById("token").value.trim();
      pendingTokenPrompt = null;
      resolve(isSubmitted);
    };
    dialog.showModal();
  });
  return pendingTokenPrompt;
}
