// The Extend tool: margins around the image, set by an aspect ratio or by dragging an edge.

import { $, $$, addDragListeners, clamp, positionElement } from "./dom.js";
import { getSize } from "./rect.js";

const PADDING_FRACTION = 0.1; // of the stage, kept free on each side so that an edge can be dragged outwards
const NO_MARGINS = [0, 0, 0, 0]; // left, top, right, bottom

export class ExtendTool {
  #version = null;
  #aspect = null;
  #margins = NO_MARGINS;
  #isDragging = false;

  constructor(editor) {
    this.editor = editor;
    const { viewport } = editor;
    for (const button of $$("[data-aspect]")) button.onclick = () => this.#setAspect(button.dataset.aspect);
    $$(".edge").forEach((edge, side) => {
      const onMove = (event) => this.#moveEdge(side, viewport.toImage(viewport.getEventPoint(event))[side % 2]);
      addDragListeners(edge, onMove, () => {
        this.#isDragging = false;
        editor.requestRender();
      });
    });
  }

  /** The parameters of `extend_image`, or null if all margins are zero. */
  get request() {
    if (!this.#margins.some(Boolean)) return null;
    return { aspect: this.#aspect, margins: this.#aspect ? NO_MARGINS : this.#margins };
  }

  #getMargins(aspect) {
    const [aspectWidth, aspectHeight] = aspect.split(":");
    const [width, height] = getSize(this.editor.history.version.rect);
    const added = [(height * aspectWidth) / aspectHeight - width, (width * aspectHeight) / aspectWidth - height];
    const addedPixels = added.map(Math.round);
    if (addedPixels.includes(0)) return NO_MARGINS;
    return [Math.floor, Math.ceil].flatMap((round) => addedPixels.map((pixels) => round(Math.max(0, pixels) / 2)));
  }

  #setAspect(aspect) {
    [this.#aspect, this.#margins] = [aspect, this.#getMargins(aspect)];
    this.editor.requestRender();
  }

  /** The margin snaps to a multiple of the side's step, which for a JPEG keeps the original DCT blocks. */
  #moveEdge(side, coordinate) {
    const { version, marginSteps } = this.editor.history;
    const [{ rect }, step] = [version, marginSteps[side]];
    const margin = clamp(side < 2 ? rect[side] - coordinate : coordinate - rect[side], 0, getSize(rect)[side % 2]);
    this.#margins = this.#margins.with(side, Math.round(margin / step) * step);
    [this.#aspect, this.#isDragging] = [null, true];
    this.editor.requestRender();
  }

  /** Also sets the viewport's bounds, which include the margins while this tool is active. */
  render() {
    const { history, tool, viewport } = this.editor;
    const version = tool === "extend" ? history?.version : null;
    if (version !== this.#version) [this.#version, this.#aspect, this.#margins] = [version, null, NO_MARGINS];
    const rect = history?.version.rect.map((edge, side) => edge + (side < 2 ? -1 : 1) * this.#margins[side]);
    const defaultPadding = viewport.size[0] > 600 ? 16 : 0;
    const padding = version ? Math.max(32, PADDING_FRACTION * Math.min(...viewport.size)) : defaultPadding;
    if (history && !this.#isDragging) viewport.setBounds(rect, padding);
    for (const selector of [".margins", ".edges"]) positionElement($(selector), version && viewport.toStage(rect));
    for (const button of $$("[data-aspect]")) {
      button.ariaPressed = button.dataset.aspect === this.#aspect;
      button.disabled = !(version && this.#getMargins(button.dataset.aspect).some(Boolean));
    }
    $("#extended-size").textContent = this.request ? `The photo becomes ${getSize(rect).join(" × ")}.` : "";
  }
}
