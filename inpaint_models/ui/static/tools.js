// The tool buttons, the brush cursor, and what a drag on the image does with the active tool.

import { $, $$, clamp, positionElement } from "./dom.js";
import { addGestureListeners } from "./gestures.js";
import { containsRect, getBoundingRect, intersectRects } from "./rect.js";

const DRAG_THRESHOLD = 6; // stage pixels; a shorter movement is a click
const MAX_BRUSH_SIZE = 4000; // image pixels, as in mask_operations.py
const STROKE_KINDS = { brush: "paint", eraser: "erase", protect: "protect" }; // by tool
const roundPoint = (point) => point.map((value) => Math.round(10 * value) / 10);

export class Tools {
  isPanning = false; // while Space is held
  #pointer = null; // the position of a mouse or a pen on the stage

  constructor(editor) {
    this.editor = editor;
    const [surface, { viewport }] = [$(".surface"), editor];
    const startDrag = (point, event) => this.#startDrag(point, event);
    addGestureListeners(surface, viewport, startDrag, () => this.isPanning);
    for (const type of ["pointermove", "pointerleave"]) {
      surface.addEventListener(type, (event) => {
        this.#pointer = type === "pointermove" && event.pointerType !== "touch" ? viewport.getEventPoint(event) : null;
        this.#renderCursor();
      });
    }
    for (const button of $$("[data-tool]")) button.onclick = () => editor.setTool(button.dataset.tool);
  }

  /** In image pixels. The brush has a constant size on the screen, so zooming in makes it finer. */
  get #brushSize() {
    return clamp(Math.round($("#size").valueAsNumber / this.editor.viewport.scale), 1, MAX_BRUSH_SIZE);
  }

  resizeBrush(direction) {
    const size = $("#size").valueAsNumber;
    $("#size").value = size + direction * Math.max(1, Math.round(size / 6));
    $("#size").dispatchEvent(new Event("input", { bubbles: true }));
  }

  #startDrag(point, { altKey }) {
    const { editor } = this;
    const selectPoint = () => (altKey || editor.isExcluding ? editor.excludePart(point) : editor.selectPoint(point));
    if (editor.tool in STROKE_KINDS) return this.#startStroke(point, STROKE_KINDS[editor.tool]);
    if (editor.tool === "select") return this.#startBox(point, (box) => (box ? editor.selectBox(box) : selectPoint()));
    if (editor.tool === "text") return this.#startBox(point, (box) => box && editor.selectText(box));
    return null;
  }

  #startStroke(start, kind) {
    const { editor } = this;
    const stroke = { kind, size: this.#brushSize, points: [roundPoint(start)] };
    const setActiveStroke = (activeStroke) => {
      editor.activeStroke = activeStroke;
      editor.requestRender();
    };
    const intersectsImage = () => {
      const expandRect = (rect) => rect.map((edge, i) => edge + (i < 2 ? -stroke.size : stroke.size) / 2);
      const getSegmentRect = (point, i) => expandRect(getBoundingRect(point, stroke.points[Math.max(0, i - 1)]));
      return stroke.points.some((point, i) => intersectRects(getSegmentRect(point, i), editor.history.version.rect));
    };
    setActiveStroke(stroke);
    return {
      move(point) {
        const [x, y] = stroke.points.at(-1);
        if (Math.hypot(point[0] - x, point[1] - y) * editor.viewport.scale < 1) return;
        stroke.points.push(roundPoint(point));
        editor.requestRender();
      },
      end() {
        setActiveStroke(null);
        const { operations, protection } = editor.masks;
        const hasEffect = kind !== "erase" || operations.length || protection.length;
        if (editor.history && hasEffect && intersectsImage()) editor.addOperation(stroke);
      },
      cancel: () => setActiveStroke(null),
    };
  }

  /** `onEnd` receives the box, clipped to the image, or null for a click on the image. */
  #startBox(start, onEnd) {
    const { viewport, history } = this.editor;
    const { rect } = history.version;
    let box = null;
    return {
      move(point) {
        if (!box && Math.hypot(point[0] - start[0], point[1] - start[1]) * viewport.scale < DRAG_THRESHOLD) return;
        box = getBoundingRect(start, point);
        positionElement($(".box"), viewport.toStage(box));
      },
      end() {
        positionElement($(".box"), null);
        const clippedBox = box && intersectRects(box, rect);
        if (box ? clippedBox : containsRect(rect, [...start, ...start])) onEnd(clippedBox);
      },
      cancel: () => positionElement($(".box"), null),
    };
  }

  #renderCursor() {
    const { tool, viewport } = this.editor;
    const radius = (this.#brushSize * viewport.scale) / 2;
    const isVisible = this.#pointer && !this.isPanning && tool in STROKE_KINDS;
    const rect = isVisible && [-radius, radius].flatMap((offset) => this.#pointer.map((value) => value + offset));
    positionElement($(".cursor"), rect);
  }

  render() {
    const { tool } = this.editor;
    $(".surface").dataset.cursor = this.isPanning ? "pan" : tool;
    for (const button of $$("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
    for (const options of $$("[data-for]")) options.hidden = !options.dataset.for.split(" ").includes(tool);
    $("#exclude").ariaPressed = this.editor.isExcluding;
    const clickTarget = this.editor.isExcluding ? "part" : this.editor.masks.people.length ? "person" : "object";
    for (const hint of $$("[data-click]")) hint.hidden = hint.dataset.click !== clickTarget;
    $("#size-value").textContent = this.editor.history ? `${this.#brushSize} px` : "";
    this.#renderCursor();
  }
}
