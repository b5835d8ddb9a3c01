// Draws a version of the image, a mask or outlines on a canvas that covers the stage.

import { getSize } from "./rect.js";

const STRIPE_PERIOD = 12; // CSS pixels
const OUTLINE_WIDTH = 1.5;
// The stripes differ too, so that the masks can be told apart without their colors.
const MASK_STYLES = {
  mask: { fillStyle: "#f43f5e", strokeStyle: "#ffd3da", slopes: [-1] },
  protection: { fillStyle: "#0ea5e9", strokeStyle: "#d5f1ff", slopes: [1] },
  shadows: { fillStyle: "#fbbf24", strokeStyle: "#7c4a03", slopes: [-1, 1] },
};
const toCanvasRect = (rect) => [rect[0], rect[1], ...getSize(rect)];

/** Returns the context of `canvas`: cleared, at the screen's resolution, and in image coordinates. */
function resetContext(canvas, viewport) {
  const [width, height] = viewport.size.map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  const [scale, x, y] = [viewport.scale, ...viewport.offset].map((value) => value * devicePixelRatio);
  context.reset();
  context.setTransform(scale, 0, 0, scale, x, y);
  return context;
}

function drawPreview(context, { image, rect, stride }, viewport) {
  context.imageSmoothingEnabled = stride > 1 || viewport.scale < 4; // nearest neighbor from 400%
  context.imageSmoothingQuality = "medium";
  context.drawImage(image, ...toCanvasRect(rect));
}

export function drawImage(canvas, viewport, previews) {
  const context = resetContext(canvas, viewport);
  for (const preview of previews) drawPreview(context, preview, viewport);
}

function drawStroke(context, { points, size }, viewport) {
  context.lineWidth = Math.max(size, 1 / viewport.scale); // at least one CSS pixel, so that it stays visible
  context.lineCap = context.lineJoin = "round";
  context.beginPath();
  context.moveTo(points[0][0] + 0.01, points[0][1]); // so that a single point is a dot
  for (const point of points) context.lineTo(...point);
  context.stroke();
}

/** Returns a striped tile, with which a mask is visible on an image of its own color too. */
function createStripeTile({ slopes, ...colors }) {
  const side = Math.round(STRIPE_PERIOD * devicePixelRatio);
  const context = new OffscreenCanvas(side, side).getContext("2d");
  Object.assign(context, { ...colors, lineWidth: side / 6, lineCap: "square" });
  context.fillRect(0, 0, side, side);
  for (const slope of slopes) {
    for (const x of [-side, 0, side])
      context.stroke(new Path2D(`M${x} ${slope < 0 ? side : 0}l${side} ${slope * side}`));
  }
  return context.canvas;
}

/**
 * Applies `operations` in order, as `rasterize_mask` does on the server, in the style of the canvas's class.
 * `getLayer` maps an id to a preview. What the canvas `cutout` covers is left out.
 */
export function drawMask(canvas, viewport, rect, operations, getLayer, cutout) {
  const context = resetContext(canvas, viewport);
  if (!operations.length) return;
  context.rect(...toCanvasRect(rect));
  context.clip();
  for (const operation of operations) {
    context.globalCompositeOperation = { erase: "destination-out", invert: "xor" }[operation.kind] ?? "source-over";
    if (operation.points) drawStroke(context, operation, viewport);
    else if (operation.kind === "invert") context.fillRect(...toCanvasRect(rect));
    for (const layer of [operation.id, operation.shadow].map(getLayer))
      if (layer) drawPreview(context, layer, viewport);
  }
  context.resetTransform();
  context.globalCompositeOperation = "destination-out";
  if (cutout?.width && cutout.height) context.drawImage(cutout, 0, 0);
  context.globalCompositeOperation = "source-in";
  context.fillStyle = context.createPattern(createStripeTile(MASK_STYLES[canvas.className]), "repeat");
  context.fillRect(0, 0, canvas.width, canvas.height);
}

/** Draws the contour of each of `layers`, as four shifted copies minus the layer itself. */
export function drawOutlines(canvas, viewport, layers) {
  const context = resetContext(canvas, viewport);
  const offsets = [-1, 1].map((sign) => (sign * OUTLINE_WIDTH) / viewport.scale);
  for (const { image, rect } of layers) {
    const [x, y, ...size] = toCanvasRect(rect);
    context.globalCompositeOperation = "source-over";
    for (const dx of offsets) for (const dy of offsets) context.drawImage(image, x + dx, y + dy, ...size);
    context.globalCompositeOperation = "destination-out";
    context.drawImage(image, x, y, ...size);
  }
}
