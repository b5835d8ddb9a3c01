// Requests that the user did not make: encoding the displayed version, so that the first click does not wait, and
// finding the shadow of each selected object. One runs at a time, and the server cancels it if an edit is waiting.

import { $ } from "./dom.js";
import { callAction } from "./gradio-client.js";

const ENCODING_DELAY_MS = 250; // so that the versions that a series of undos passes are not encoded

export class Prefetcher {
  #encodedKey = null;
  #shadows = new Map(); // by the id of a layer, that of its shadow, or null if it has none or the user dismissed it
  #request = null;

  constructor(editor) {
    this.editor = editor;
  }

  /** The selected objects and people that have no accepted shadow. An inverted mask has none. */
  get #candidates() {
    const { operations } = this.editor;
    if (operations.some(({ kind }) => kind === "invert")) return [];
    return operations.filter(({ prompt, shadow }) => prompt && !shadow);
  }

  /** The candidates that have a shadow, as they would be with it. */
  get suggestions() {
    return this.#candidates.map((each) => ({ ...each, shadow: this.#shadows.get(each.id) })).filter((s) => s.shadow);
  }

  dismissSuggestions() {
    for (const { id } of this.suggestions) this.#shadows.set(id, null);
    this.editor.requestRender();
  }

  /** `onEnd` receives the id of the layer that the response has, or null. */
  #getNextTask() {
    const { history, hasSelector } = this.editor;
    if (!history || !hasSelector) return null;
    const parameters = { session: history.session, version: history.version.id };
    const key = JSON.stringify(parameters);
    if (key !== this.#encodedKey) {
      const onEnd = () => {
        this.#encodedKey = key;
      };
      return { key, action: "encode_image", parameters, delay: ENCODING_DELAY_MS, onEnd };
    }
    const id = this.#candidates.find((operation) => !this.#shadows.has(operation.id))?.id;
    const onEnd = (shadow) => this.#shadows.set(id, shadow);
    return id && { key: id, action: "find_shadow", parameters: { ...parameters, key: id }, delay: 0, onEnd };
  }

  /** A canceled task is repeated. Any other failure is left to the user's next request to report. */
  async #runTask({ key, action, parameters, delay, onEnd }) {
    const [{ previews }, controller] = [this.editor, new AbortController()];
    const { signal } = controller;
    this.#request = { key, controller };
    try {
      await new Promise((resolve) => setTimeout(resolve, delay));
      const { preview } = await callAction(action, parameters, { signal });
      onEnd(preview ? (await previews.addOverview(preview)).id : null);
    } catch (error) {
      if (!signal.aborted && error.title !== "Canceled") onEnd(null);
    }
    this.#request = null;
    this.editor.requestRender();
  }

  render() {
    const task = this.#getNextTask();
    if (this.#request?.key !== task?.key) this.#request?.controller.abort();
    if (task && !this.#request && !this.editor.jobs.pending.length) this.#runTask(task);
    $(".stage").toggleAttribute("data-prefetched", !task);
  }
}
