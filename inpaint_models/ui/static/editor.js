// The editor's state and commands, independent of the controls that trigger them.

import { $, createElement } from "./dom.js";
import { callAction, getFileUrl, UserError, uploadFile } from "./gradio-client.js";
import { EditHistory } from "./history.js";
import { JobQueue } from "./jobs.js";
import { dismissNotice, showNotes, showNotice } from "./notifications.js";
import { Prefetcher } from "./prefetcher.js";
import { PreviewCache } from "./previews.js";
import { Settings } from "./settings.js";
import { loadState, saveState } from "./storage.js";
import { Viewport } from "./viewport.js";

const KEEP_ALIVE_INTERVAL_MS = 5 * 60_000;
const mapById = (operations, getValue) => Object.fromEntries(operations.map((each) => [each.id, getValue(each)]));

export class Editor {
  history = null; // until an image is open
  previews = null;
  activeStroke = null; // while the pointer is down
  tool = "select";
  isExcluding = false; // a click acts as an Alt-click
  hasSelector = false; // until the server has loaded the networks
  #lastKeepAliveTime = Date.now();

  constructor({ models, maxUploadBytes }, requestRender) {
    Object.assign(this, { maxUploadBytes, requestRender });
    this.settings = new Settings(models, requestRender);
    this.viewport = new Viewport($(".stage"), requestRender);
    this.jobs = new JobQueue(requestRender, (error) => this.handleError(error));
    this.prefetcher = new Prefetcher(this);
  }

  /** `EditHistory.getMasks` as displayed, with the operations that are not in the history yet. */
  get masks() {
    const pending = [...this.jobs.pending.map((job) => job.operation), this.activeStroke];
    return (this.history ?? new EditHistory({})).getMasks(pending.filter(Boolean));
  }

  get operations() {
    return this.masks.operations;
  }

  setTool(tool) {
    this.tool = tool;
    this.isExcluding = false;
    saveState("tool", tool);
    dismissNotice();
    this.requestRender();
  }

  /** Has no effect once the user has chosen a tool. */
  setDefaultTool(tool) {
    if (!loadState("tool")) this.setTool(tool);
  }

  handleError(error) {
    if (!(error instanceof UserError)) console.error(error);
    if (error.title === "Expired") this.#setHistory(null);
    showNotice(error.message, { isError: true });
  }

  // Opening

  #setHistory(history, previews = history && new PreviewCache(history.session)) {
    this.jobs.cancel(...this.jobs.pending); // they belong to the previous image
    Object.assign(this, { history, previews });
    this.viewport.fitImage();
    this.#onHistoryChange();
  }

  restoreState() {
    const stored = loadState("history");
    this.tool = loadState("tool") ?? this.tool;
    if (stored) this.#setHistory(new EditHistory(stored));
  }

  async #uploadFile(file, job) {
    if (file.size <= this.maxUploadBytes) return await uploadFile(file, job);
    throw new UserError(`${file.name} is more than the limit of ${this.maxUploadBytes / 2 ** 20} MB.`);
  }

  #openSession(sendRequest) {
    this.jobs.cancel(...this.jobs.pending);
    this.jobs.add({ label: "Opening" }, async (job) => {
      const { session, name, preview, marginSteps, operation, notes } = await sendRequest(job);
      const [previous, previews] = [this.history, new PreviewCache(session)];
      const history = new EditHistory({ session, name, marginSteps, original: await previews.addOverview(preview) });
      job.signal.throwIfAborted();
      if (operation) history.addStep({ added: [operation] });
      this.#setHistory(history, previews);
      this.settings.resetImageOptions();
      $(".toolbar").scrollIntoView({ block: "nearest" }); // on a phone, the examples are far below the image
      showNotes(notes);
      if (!previous?.isEdited) return;
      const action = { label: `Back to ${previous.name}`, onClick: () => this.#setHistory(previous) };
      showNotice(`Opened ${name}.`, { action });
    });
  }

  openFile(file) {
    this.#openSession(async (job) => callAction("open_upload", { upload: await this.#uploadFile(file, job) }, job));
  }

  openExample(index) {
    this.#openSession((job) => callAction("open_example", { index }, job));
  }

  // History

  #onHistoryChange() {
    dismissNotice();
    showNotes([]);
    this.isExcluding &&= this.operations.some(({ prompt }) => prompt);
    saveState("history", this.history);
    this.requestRender();
    if (!this.history || Date.now() - this.#lastKeepAliveTime < KEEP_ALIVE_INTERVAL_MS) return;
    this.#lastKeepAliveTime = Date.now();
    callAction("keep_alive", { session: this.history.session }).catch((error) => this.handleError(error));
  }

  #addStep(step) {
    this.history.addStep(step);
    this.#onHistoryChange();
  }

  /** Cancels the last pending step, or else undoes the last step. Downloads of the undone state are canceled too. */
  undo() {
    const index = this.jobs.pending.findLastIndex((job) => job.addsStep);
    this.jobs.cancel(...this.jobs.pending.slice(Math.max(0, index)));
    if (index >= 0 || !this.history?.stepCount) return;
    this.history.stepCount--;
    this.#onHistoryChange();
  }

  get canRedo() {
    return this.history?.stepCount < this.history?.steps.length && !this.jobs.pending.some((job) => job.addsStep);
  }

  redo() {
    if (!this.canRedo) return;
    this.jobs.cancel(...this.jobs.pending);
    this.history.stepCount++;
    this.#onHistoryChange();
  }

  /** Calls `action` on the displayed version, unless `parameters` has another `version`. */
  #callAction(action, parameters, job) {
    return callAction(action, { session: this.history.session, version: this.history.version.id, ...parameters }, job);
  }

  /** Adds `createStep({ id, rect })` once the response's preview is loaded at the viewport's resolution. */
  async #addResponseStep(response, job, createStep) {
    const { previews, viewport } = this;
    const entry = await previews.addOverview(response.preview);
    // A failure is ignored here, because the stage requests the detail again.
    if (!viewport.isFitted) await previews.load(entry.id, viewport.visibleRegion, job.signal).catch(() => {});
    job.signal.throwIfAborted();
    this.#addStep(createStep(entry));
    showNotes(response.notes);
  }

  // The mask

  addOperation(operation) {
    this.jobs.add({ operation }, () => this.#addStep({ added: [operation] }));
  }

  clearMask() {
    this.jobs.add({}, () => {
      const { operations, people } = this.history.getMasks();
      if (operations.length || people.length) this.#addStep({ clear: "mask" });
    });
  }

  clearProtection() {
    this.jobs.add({}, () => this.history.getMasks().protection.length && this.#addStep({ clear: "protection" }));
  }

  /** Adds the layer that `action` returns as an operation of `kind`, and removes the operations `removed`. */
  async #addLayer(action, parameters, job, kind, removed = []) {
    const response = await this.#callAction(action, parameters, job);
    await this.#addResponseStep(response, job, ({ id }) => ({
      added: [{ kind, id, prompt: response.prompt }],
      replaced: mapById(removed, () => null),
    }));
  }

  /** Returns a function that tells whether a layer, which must be one of `ids`, contains `point`. */
  async #testLayers(ids, point, job) {
    const parameters = { session: this.history.session, keys: ids.filter(Boolean), point };
    const { keys } = parameters.keys.length ? await callAction("find_layers", parameters, job) : { keys: [] };
    job.signal.throwIfAborted();
    return (id) => keys.includes(id);
  }

  /** Returns the operation of a layer in a response. */
  async #loadOperation(kind, { preview, prompt }) {
    return { kind, id: (await this.previews.addOverview(preview)).id, prompt };
  }

  selectBox(box) {
    this.jobs.add({ label: "Selecting" }, (job) => this.#addLayer("select_object", { points: [], box }, job, "object"));
  }

  /** Toggles the person at `point` after `findPeople`, accepts the suggested shadow there, or selects an object. */
  selectPoint(point) {
    const { suggestions } = this.prefetcher;
    this.jobs.add({ label: "Selecting" }, async (job) => {
      const { operations, people } = this.history.getMasks();
      const objects = people.length ? operations.filter(({ prompt }) => prompt) : [];
      const ids = [...[...people, ...objects].map(({ id }) => id), ...suggestions.map(({ shadow }) => shadow)];
      const isHit = await this.#testLayers(ids, point, job);
      const [person, selected] = [people.find(({ id }) => isHit(id)), objects.filter(({ id }) => isHit(id))];
      if (person && selected.length) return this.#addStep({ replaced: mapById(selected, () => null) });
      if (person) {
        // An earlier operation of this person, from which the part at `point` was excluded, is dropped.
        const earlier = operations.filter(({ personId }) => personId === person.id);
        return this.#addStep({ added: [{ ...person, personId: person.id }], replaced: mapById(earlier, () => null) });
      }
      if (this.#addShadows(suggestions.filter(({ shadow }) => isHit(shadow)))) return;
      await this.#addLayer("select_object", { points: [point], box: null }, job, "object");
    });
  }

  /** Removes the part at `point` from each object that has it. Their indices stay, so later erasing still applies. */
  excludePart(point) {
    this.jobs.add({ label: "Selecting" }, async (job) => {
      const objects = this.history.operations.filter(({ prompt }) => prompt);
      const ids = objects.flatMap(({ id, shadow }) => [id, shadow]);
      const [isHit, replaced] = [await this.#testLayers(ids, point, job), {}];
      for (const operation of objects) {
        const { kind, id, prompt, shadow } = operation;
        if (isHit(shadow)) replaced[id] = { ...operation, shadow: null };
        if (!isHit(id)) continue;
        const parameters = { session: this.history.session, key: id, prompt, point };
        const layer = await this.#loadOperation(kind, await callAction("exclude_part", parameters, job));
        replaced[id] = { ...(replaced[id] ?? operation), ...layer };
      }
      job.signal.throwIfAborted();
      if (Object.keys(replaced).length) return this.#addStep({ replaced });
      throw new UserError("No selected object is there. Select an object first, and then the part to leave out.");
    });
  }

  findPeople() {
    this.isExcluding = false;
    this.jobs.add({ label: "Finding people" }, async (job) => {
      const response = await this.#callAction("find_people", {}, job);
      const people = await Promise.all(response.people.map((person) => this.#loadOperation("person", person)));
      job.signal.throwIfAborted();
      const added = people.filter((_, i) => !response.people[i].isMain).map((each) => ({ ...each, personId: each.id }));
      const earlier = this.history.operations.filter(({ kind }) => kind === "person");
      this.#addStep({ people, added, replaced: mapById(earlier, () => null) });
      if (!added.length) showNotice("Everyone here is a main subject. Choose the people to remove.");
    });
  }

  /** Accepts those `suggestions` whose objects are still selected, and returns whether there are any. */
  #addShadows(suggestions) {
    const accepted = suggestions.filter(({ id }) => this.history.operations.some((operation) => operation.id === id));
    if (accepted.length) this.#addStep({ replaced: mapById(accepted, (suggestion) => suggestion) });
    return accepted.length > 0;
  }

  acceptSuggestions() {
    const { suggestions } = this.prefetcher;
    this.jobs.add({}, () => this.#addShadows(suggestions));
  }

  selectText(box) {
    this.jobs.add({ label: "Finding text" }, (job) => this.#addLayer("select_text", { box }, job, "text"));
  }

  uploadMask(file) {
    this.jobs.add({ label: "Reading the mask" }, async (job) => {
      await this.#addLayer("upload_mask", { upload: await this.#uploadFile(file, job) }, job, "file");
    });
  }

  generateMask(parameters) {
    this.jobs.add({ label: "Generating" }, (job) => {
      const earlier = this.history.operations.filter(({ kind }) => kind === "generated");
      return this.#addLayer("generate_mask", parameters, job, "generated", earlier);
    });
  }

  // Edits

  /** `getParameters` is called when the job starts. If it returns a falsy value, the edit is skipped. */
  #addEdit(action, getParameters) {
    const isFill = action === "fill_mask";
    const options = isFill ? this.settings.getFillOptions() : this.settings.getEditOptions();
    this.jobs.add({ label: isFill ? "Removing" : "Extending" }, async (job) => {
      const parameters = getParameters();
      if (!parameters) return;
      const { protection } = this.history.getMasks();
      const request = { version: this.history.version.id, seed: 0, protection, ...parameters, ...options };
      const response = await this.#callAction(action, request, job);
      await this.#addResponseStep(response, job, (version) => ({
        version,
        action,
        request,
        seconds: response.seconds,
      }));
    });
  }

  fillMask() {
    this.#addEdit("fill_mask", () => this.history.operations.length && { operations: this.history.operations });
  }

  extendImage(request) {
    const { version } = this.history;
    this.#addEdit("extend_image", () => this.history.version === version && request);
  }

  /** Runs the last edit again on the same input, with `seed` and the current settings. */
  repeatEdit(seed = this.history.lastStep.request.seed + 1) {
    const { action, request } = this.history.lastStep;
    this.#addEdit(action, () => ({ ...request, seed }));
  }

  // Downloads are encoded on request, from the state at the time that their job starts.

  #downloadFile(action, getParameters) {
    this.jobs.add({ label: "Saving", addsStep: false }, async (job) => {
      const { file, notes } = await this.#callAction(action, getParameters(), job);
      job.signal.throwIfAborted();
      createElement("a", { href: getFileUrl(file), download: file.split(/[\\/]/).at(-1) }).click();
      // These report a loss, so they go over the stage: the side panel may be scrolled out of view.
      if (notes.length) showNotice(notes.join(" "));
    });
  }

  downloadImage() {
    this.#downloadFile("save_image", () => ({ strip_metadata: this.settings.stripMetadata }));
  }

  downloadMask() {
    this.#downloadFile("save_mask", () => {
      const { operations, protection } = this.history.getMasks();
      return { operations, protection };
    });
  }
}
