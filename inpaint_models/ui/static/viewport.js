// The transform between image coordinates and stage coordinates, which are CSS pixels from the stage's corner.

import { clamp } from "./dom.js";
import { getSize } from "./rect.js";

const MAX_SCALE = 32;

export class Viewport {
  scale = 1;
  offset = [0, 0]; // the stage coordinates of the image's origin
  size = [1, 1];
  isFitted = true;
  #bounds = [0, 0, 1, 1];
  #padding = 0;

  constructor(stage, onChange) {
    Object.assign(this, { stage, onChange });
    new ResizeObserver(() => {
      this.size = [stage.clientWidth, stage.clientHeight];
      this.isFitted ? this.fitImage() : this.pan([0, 0]);
    }).observe(stage);
  }

  /** Converts a point or a rect. */
  toStage(coordinates) {
    return coordinates.map((value, i) => value * this.scale + this.offset[i % 2]);
  }

  toImage(coordinates) {
    return coordinates.map((value, i) => (value - this.offset[i % 2]) / this.scale);
  }

  /** In stage coordinates. */
  getEventPoint({ clientX, clientY }) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  /** The visible `rect` in image coordinates, and the `stride` in image pixels for each device pixel. */
  get visibleRegion() {
    const rect = this.toImage([0, 0, ...this.size]).map((edge, i) => (i < 2 ? Math.floor : Math.ceil)(edge));
    return { rect, stride: clamp(Math.round(1 / (this.scale * devicePixelRatio)), 1, 64) };
  }

  get #minScale() {
    const scales = getSize(this.#bounds).map((side, i) => Math.max(1, this.size[i] - 2 * this.#padding) / side);
    return Math.min(...scales, MAX_SCALE);
  }

  /** Sets the rect that `fitImage` shows, with `padding` in stage pixels, and fits it if either has changed. */
  setBounds(bounds, padding) {
    if (String([bounds, padding]) === String([this.#bounds, this.#padding])) return;
    [this.#bounds, this.#padding] = [bounds, padding];
    this.fitImage();
  }

  fitImage() {
    this.zoom(0);
  }

  zoom(factor, center = this.size.map((side) => side / 2)) {
    const anchor = this.toImage(center);
    this.scale = clamp(this.scale * factor, this.#minScale, MAX_SCALE);
    this.isFitted = this.scale === this.#minScale;
    this.offset = center.map((value, i) => value - anchor[i] * this.scale);
    this.pan([0, 0]);
  }

  /** An axis on which the bounds fit is centered. On any other, panning may overscroll slightly. */
  pan(delta) {
    this.offset = this.offset.map((value, i) => {
      const [start, end] = [this.#bounds[i], this.#bounds[i + 2]].map((edge) => edge * this.scale);
      if (end - start + 2 * this.#padding <= this.size[i]) return (this.size[i] - start - end) / 2;
      const overscroll = Math.min(80, (end - start - this.size[i]) / 2 + this.#padding) + this.#padding;
      return clamp(value + delta[i], this.size[i] - end - overscroll, overscroll - start);
    });
    this.onChange();
  }
}
