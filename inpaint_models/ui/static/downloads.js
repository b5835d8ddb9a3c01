// The progress of the server's model downloads. It is polled only while one is running.

import { $, createElement } from "./dom.js";
import { callAction } from "./gradio-client.js";

const POLL_INTERVAL_MS = 1000;

function createRow({ title, state, percent }) {
  const failureText = `${title[0].toUpperCase()}${title.slice(1)} could not be downloaded.`;
  if (state === "missing") return createElement("p", {}, failureText);
  const progress = createElement("progress", { max: 100, value: percent });
  return createElement("label", {}, `Downloading ${title}, ${percent}%`, progress);
}

/** The first request also restarts the downloads that failed. */
export async function pollDownloads(editor) {
  for (let retry = true; ; retry = false) {
    const { downloads, hasSelector } = await callAction("get_downloads", { retry });
    editor.hasSelector = hasSelector;
    editor.requestRender();
    if (!hasSelector) editor.setDefaultTool("brush");
    const incomplete = downloads.filter(({ state }) => state !== "ready");
    const isDownloading = incomplete.some(({ state }) => state === "downloading");
    $(".downloads").hidden = !incomplete.length;
    $(".downloads div").replaceChildren(...incomplete.map(createRow));
    $("#retry").hidden = isDownloading;
    if (!isDownloading) return;
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
}
