// The stacked canvases: the image, the masks, and the original. Each is redrawn only when its inputs have changed.

import { $, addDragListeners, clamp, positionElement } from "./dom.js";
import { drawImage, drawMask, drawOutlines } from "./rendering.js";

const DEBOUNCE_MS = 120; // between the last viewport change and the request for details

export class Stage {
  showsOriginal = false; // while a key or a button is held
  splitFraction = null; // of the stage's width that shows the original
  #lastInputs = new Map();
  #previewRequest = null;

  constructor(editor) {
    this.editor = editor;
    const divider = $(".divider");
    const { viewport } = editor;
    addDragListeners(divider, (event) => this.setSplit(viewport.getEventPoint(event)[0] / viewport.size[0]));
    const keySteps = { ArrowLeft: -0.02, ArrowRight: 0.02 };
    divider.onkeydown = ({ key }) => this.setSplit(this.splitFraction + (keySteps[key] ?? 0));
  }

  setSplit(fraction) {
    this.splitFraction = fraction === null ? null : clamp(fraction, 0.01, 0.99);
    this.editor.requestRender();
  }

  showOriginal(isShown) {
    this.showsOriginal = isShown;
    this.editor.requestRender();
  }

  /** Calls `draw` unless the viewport and `dependencies` are identical to those of the last call for `selector`. */
  #updateCanvas(selector, dependencies, draw) {
    const { scale, offset, size } = this.editor.viewport;
    const inputs = [scale, ...offset, ...size, devicePixelRatio, ...dependencies];
    const previous = this.#lastInputs.get(selector);
    if (previous?.length === inputs.length && previous.every((input, i) => input === inputs[i])) return;
    this.#lastInputs.set(selector, inputs);
    draw($(selector));
  }

  render() {
    const { history, previews, viewport } = this.editor;
    positionElement($(".frame"), history && viewport.toStage(history.version.rect));
    if (!history?.isEdited) this.splitFraction = null;
    $(".divider").hidden = this.splitFraction === null;
    $(".divider").style.left = `${100 * this.splitFraction}%`;
    $(".divider").ariaValueNow = Math.round(100 * this.splitFraction);
    const originalFraction = this.showsOriginal ? 1 : (this.splitFraction ?? 0);
    $(".before").hidden = !(history && originalFraction);
    $(".before").style.clipPath = `inset(0 ${100 * (1 - originalFraction)}% 0 0)`;
    if (!history) return;

    const region = viewport.visibleRegion;
    const { id } = history.version;
    const versionIds = originalFraction ? { ".after": id, ".before canvas": history.original.id } : { ".after": id };
    for (const [selector, versionId] of Object.entries(versionIds)) {
      const visiblePreviews = previews.get(versionId, region);
      this.#updateCanvas(selector, visiblePreviews, (canvas) => drawImage(canvas, viewport, visiblePreviews));
    }
    this.#loadPreviews([...Object.values(versionIds), ...this.#renderMasks(region)], region);
  }

  /** Returns the ids of the layers that they need. */
  #renderMasks(region) {
    const { history, previews, viewport, masks, activeStroke, prefetcher } = this.editor;
    const [{ rect }, { operations, protection, people }, { suggestions }] = [history.version, masks, prefetcher];
    const getLayer = (id) => previews.get(id, region)[0];
    const getLayerIds = (list) => list.flatMap(({ id, shadow }) => [id, shadow]).filter(Boolean);
    // A suggestion is displayed as it would be accepted: at its object's index, and so without what was erased later.
    const shadows = operations.flatMap((operation) => {
      const suggestion = suggestions.find(({ id }) => id === operation.id);
      return suggestion ? { id: suggestion.shadow } : operation.kind === "erase" ? operation : [];
    });
    const lists = { ".protection": protection, ".mask": operations, ".shadows": suggestions.length ? shadows : [] };
    for (const [selector, list] of Object.entries(lists)) {
      const cutout = list !== protection && protection.length ? $(".protection") : null;
      const inputs = [...list, ...protection].map((each) => each.id ?? each);
      const strokeLength = inputs.includes(activeStroke) && activeStroke.points.length;
      const dependencies = [rect, strokeLength, ...inputs, ...getLayerIds(list).map(getLayer)];
      this.#updateCanvas(selector, dependencies, (canvas) => drawMask(canvas, viewport, rect, list, getLayer, cutout));
    }
    // The protection would cover a finished result, so it is transparent until the next edit could use it.
    const isProtectionRelevant = operations.length || ["protect", "eraser", "extend"].includes(this.editor.tool);
    $(".protection").style.opacity = isProtectionRelevant ? "" : 0;
    const outlines = getLayerIds(people).map(getLayer).filter(Boolean);
    this.#updateCanvas(".outlines", outlines, (canvas) => drawOutlines(canvas, viewport, outlines));
    return [...new Set(getLayerIds([...operations, ...shadows, ...people]))];
  }

  /** Requests the missing previews once for each `ids` and `region`. After a failure, the next change retries. */
  #loadPreviews(ids, region) {
    const { previews, history } = this.editor;
    const missingIds = ids.filter((id) => !previews.isLoaded(id, region));
    $(".stage").toggleAttribute("data-loaded", !missingIds.length);
    const key = JSON.stringify([history.session, ids, region]);
    if (key === this.#previewRequest?.key) return;
    this.#previewRequest?.controller.abort();
    this.#previewRequest = { key, controller: new AbortController() };
    const { signal } = this.#previewRequest.controller;
    const loadAll = async () => {
      try {
        for (const id of missingIds) {
          await previews.load(id, region, signal);
          this.editor.requestRender();
        }
      } catch (error) {
        if (!signal.aborted) this.editor.handleError(error);
      }
    };
    if (missingIds.length) setTimeout(() => signal.aborted || loadAll(), DEBOUNCE_MS);
  }
}
