// The buttons, with their handlers and enabled states, and the status texts.

import { getComparisonInput, openComparison } from "./comparison.js";
import { $, $$ } from "./dom.js";
import { pollDownloads } from "./downloads.js";
import { dismissNotice } from "./notifications.js";
import { getSize } from "./rect.js";

const ZOOM_FACTOR = 1.5;

export class Controls {
  constructor(editor, stage, extendTool) {
    this.editor = editor;
    this.stage = stage;
    const { viewport, jobs } = editor;
    const isIdle = () => !jobs.pending.length;
    const hasPendingStep = () => jobs.pending.some((job) => job.addsStep);
    const hasMask = () => editor.operations.length || hasPendingStep();
    const toggleExcluding = () => {
      editor.isExcluding = !editor.isExcluding;
      editor.requestRender();
    };
    const generateMask = () => {
      const [percent, seed] = [$("#hole-percent").valueAsNumber, Math.trunc($("#seed").valueAsNumber) || 0];
      editor.generateMask({ kind: $("#kind").value, percent, seed });
    };

    // [handler, isEnabled] by element id. All of these buttons are also disabled until an image is open.
    this.buttons = {
      undo: [() => editor.undo(), () => editor.history.stepCount || hasPendingStep()],
      redo: [() => editor.redo(), () => editor.canRedo],
      remove: [() => editor.fillMask(), hasMask],
      extend: [() => editor.extendImage(extendTool.request), () => extendTool.request && isIdle()],
      repeat: [() => editor.repeatEdit(), () => editor.history.lastStep?.version && isIdle()],
      clear: [() => editor.clearMask(), () => hasMask() || editor.masks.people.length],
      "clear-protection": [() => editor.clearProtection(), () => editor.masks.protection.length],
      "find-people": [() => editor.findPeople()],
      exclude: [toggleExcluding, () => editor.operations.some(({ prompt }) => prompt)],
      "accept-shadow": [() => editor.acceptSuggestions()],
      "dismiss-shadow": [() => editor.prefetcher.dismissSuggestions()],
      invert: [() => editor.addOperation({ kind: "invert" }), hasMask],
      generate: [generateMask],
      "upload-mask": [() => $("#mask-file").click()],
      "find-text": [() => editor.selectText(null)],
      compare: [() => openComparison(editor), () => getComparisonInput(editor.history) && isIdle()],
      download: [() => editor.downloadImage(), () => jobs.pending.every((job) => job.addsStep)],
      "download-mask": [() => editor.downloadMask(), () => editor.operations.length || editor.history.isEdited],
      original: [null, () => editor.history.isEdited],
      split: [() => stage.setSplit(stage.splitFraction === null ? 0.5 : null), () => editor.history.isEdited],
      "zoom-in": [() => viewport.zoom(ZOOM_FACTOR)],
      "zoom-out": [() => viewport.zoom(1 / ZOOM_FACTOR), () => !viewport.isFitted],
      zoom: [() => viewport.zoom(viewport.isFitted ? Math.max(2, 1 / viewport.scale) : 0)],
    };
    for (const id of Object.keys(this.buttons)) $(`#${id}`).onclick = () => this.pressButton(id);

    const original = $("#original");
    original.onpointerdown = (event) => {
      original.setPointerCapture(event.pointerId);
      stage.showOriginal(!original.disabled);
    };
    original.onlostpointercapture = () => stage.showOriginal(false);
    original.onkeydown = original.onkeyup = ({ key, type }) => {
      if (key === " " || key === "Enter") stage.showOriginal(type === "keydown");
    };
    original.oncontextmenu = (event) => event.preventDefault(); // this button is used by a long press

    $("#cancel").onclick = () => this.cancelRequests();
    $("#dismiss").onclick = dismissNotice;
    $("#close-comparison").onclick = () => $("#comparison").close();
    $("#hole-percent").oninput = editor.requestRender;
    $("#retry").onclick = () => pollDownloads(editor).catch((error) => editor.handleError(error));
    $("#retry").onclick();
  }

  #isEnabled(id) {
    const [, isEnabled = () => true] = this.buttons[id];
    return Boolean(this.editor.history && isEnabled());
  }

  pressButton(id) {
    if (this.#isEnabled(id)) this.buttons[id][0]?.();
  }

  /** Cancels the jobs that call the server. Strokes that are queued behind them are kept. */
  cancelRequests() {
    this.editor.jobs.cancel(...this.editor.jobs.pending.filter((job) => job.label));
  }

  #getStatusText() {
    const { history } = this.editor;
    if (!history) return "";
    const { action, seconds, request } = history.lastStep ?? {};
    const verb = action === "fill_mask" ? "Removed" : "Extended";
    const editText = action && `${verb} in ${seconds.toFixed(2)} s, seed ${request.seed}`;
    return [history.name, getSize(history.version.rect).join(" × "), editText].filter(Boolean).join(" · ");
  }

  render() {
    const { history, jobs, viewport, tool } = this.editor;
    const label = jobs.pending.find((job) => job.label)?.label;
    const layout = $(".layout");
    layout.ariaBusy = jobs.pending.length > 0;
    layout.classList.toggle("empty", !history);
    layout.classList.toggle("removing", label === "Removing");
    if (history) layout.style.setProperty("--aspect", getSize(history.version.rect).join(" / "));
    for (const id of Object.keys(this.buttons)) $(`#${id}`).disabled = !this.#isEnabled(id);
    for (const element of $$("#remove, #extend")) element.hidden = (element.id === "extend") !== (tool === "extend");
    $("#strip").disabled = jobs.pending.some((job) => !job.addsStep); // a pending download reads it
    $("#split").ariaPressed = this.stage.splitFraction !== null;
    $("#zoom").textContent = history ? `${Math.round(100 * viewport.scale)}%` : "Fit";
    $("#hole-percent-value").textContent = `${$("#hole-percent").value}%`;
    $(".progress").hidden = !label;
    $(".suggestion").hidden = Boolean(label) || !this.editor.prefetcher.suggestions.length;
    for (const [element, text] of [
      [$(".progress span"), label ? `${label}…` : ""],
      [$("#status"), this.#getStatusText()],
    ]) {
      if (element.textContent !== text) element.textContent = text; // a screen reader announces each assignment
    }
  }
}
