// A client for Gradio's queue protocol. A component has no access to Gradio's own client, and its events can be neither
// awaited nor aborted.

const { api_prefix: apiPrefix, dependencies } = window.gradio_config;
const API_URL = new URL(`..${apiPrefix}`, import.meta.url);
const IDLE_TIMEOUT_MS = 15_000; // the server sends a heartbeat every two seconds
const CONNECTION_LOST = "The connection to the server was lost. Your work is still here, so try again in a moment.";

/** An expected error, whose message is written for the user. */
export class UserError extends Error {
  /** `title` is "Expired" if the server has dropped the session, and "Canceled" if it has canceled the request. */
  constructor(message, title = "Error") {
    super(message);
    this.title = title;
  }
}

const createRandomId = () => crypto.getRandomValues(new Uint32Array(4)).join("");
export const getFileUrl = (path) => `${API_URL}/file=${path.split("/").map(encodeURIComponent).join("/")}`;

/** Runs `request(signal, resetTimeout)`, and aborts it if `resetTimeout` is not called for `IDLE_TIMEOUT_MS`. */
async function runWithIdleTimeout(request, signal) {
  const timeout = new AbortController();
  let timerId;
  const resetTimeout = () => {
    clearTimeout(timerId);
    timerId = setTimeout(() => timeout.abort(), IDLE_TIMEOUT_MS);
  };
  resetTimeout();
  try {
    return await request(AbortSignal.any(signal ? [signal, timeout.signal] : [timeout.signal]), resetTimeout);
  } catch (error) {
    signal?.throwIfAborted();
    throw error instanceof UserError ? error : new UserError(CONNECTION_LOST);
  } finally {
    clearTimeout(timerId);
  }
}

/** On ZeroGPU, the Hub page around a Space supplies the headers that identify the user's quota, as it does for Gradio. */
function getQuotaHeaders() {
  if (!window.supports_zerogpu_headers) return {};
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => resolve(data);
    window.parent.postMessage("zerogpu-headers", "https://huggingface.co", [port2]);
  });
}

function createHttpError(status, text) {
  if (status === 503) return new UserError("The server is busy. Please try again in a moment.");
  return new UserError([413, 507].includes(status) ? text : CONNECTION_LOST);
}

async function* readServerEvents(response, onData) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    onData();
    const events = (buffer + chunk.value).split("\n\n");
    buffer = events.pop();
    for (const event of events) yield JSON.parse(event.slice("data: ".length));
  }
}

/** Returns the response of a method of `PageActions`. Aborting `signal` also cancels the job on the server. */
export function callAction(action, parameters, { signal, onQueuePosition } = {}) {
  return runWithIdleTimeout(async (signal, resetTimeout) => {
    const sessionHash = createRandomId();
    const { id } = dependencies.find((dependency) => dependency.api_name === `page_${action}`);
    const response = await fetch(`${API_URL}/queue/join`, {
      method: "POST",
      // ZeroGPU treats a request without `x-gradio-user` as that of an API client.
      headers: { "Content-Type": "application/json", "x-gradio-user": "app", ...(await getQuotaHeaders()) },
      body: JSON.stringify({ data: [parameters], fn_index: id, session_hash: sessionHash }),
      signal,
    });
    if (!response.ok) throw createHttpError(response.status, await response.text());
    const stream = await fetch(`${API_URL}/queue/data?session_hash=${sessionHash}`, { signal });
    for await (const { msg, rank, success, output } of readServerEvents(stream, resetTimeout)) {
      if (msg === "estimation" || msg === "process_starts") onQueuePosition?.(rank ?? 0);
      if (msg !== "process_completed") continue;
      if (success) return output.data[0];
      throw new UserError(output.error ?? "Something went wrong on the server.", output.title);
    }
    throw new UserError(CONNECTION_LOST);
  }, signal);
}

/** Uploads the bytes of `file` under a unique name, so that the server can delete the upload after decoding it. */
export function uploadFile(file, { signal, onUploadProgress }) {
  const sendRequest = (signal, resetTimeout) =>
    new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      const form = new FormData();
      form.append("files", file, createRandomId());
      signal.onabort = () => request.abort();
      request.upload.onprogress = ({ loaded, total }) => {
        resetTimeout();
        onUploadProgress(loaded / total);
      };
      request.onloadend = () => {
        if (request.status === 200) resolve({ file: JSON.parse(request.response)[0], name: file.name });
        else reject(createHttpError(request.status, request.response));
      };
      request.open("POST", `${API_URL}/upload`);
      request.send(form);
    });
  return runWithIdleTimeout(sendRequest, signal);
}
