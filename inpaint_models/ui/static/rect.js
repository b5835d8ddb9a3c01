// A rect is [left, top, right, bottom], in pixels from the top left corner of the image as it was opened.

export const getSize = ([left, top, right, bottom]) => [right - left, bottom - top];
export const containsRect = (outer, inner) => outer.every((edge, i) => (i < 2 ? edge <= inner[i] : edge >= inner[i]));

export function getBoundingRect([x1, y1], [x2, y2]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

/** Returns null if the intersection is empty. */
export function intersectRects(first, second) {
  const intersection = first.map((edge, i) => (i < 2 ? Math.max : Math.min)(edge, second[i]));
  return Math.min(...getSize(intersection)) > 0 ? intersection : null;
}
