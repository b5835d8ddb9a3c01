// Converts pointer events on the stage to zooming, panning, and drags for the active tool.

const getCentroid = (points) => [0, 1].map((i) => points.reduce((sum, point) => sum + point[i], 0) / points.length);
const getDistance = ([x1, y1], [x2, y2]) => Math.hypot(x1 - x2, y1 - y2);

/**
 * `startDrag(point, event)` takes image coordinates, and returns { move, end, cancel } or null.
 * `isPanning()` returns whether the primary button pans instead.
 */
export function addGestureListeners(element, viewport, startDrag, isPanning) {
  const pointers = new Map();
  const getImagePoint = (event) => viewport.toImage(viewport.getEventPoint(event));
  let drag = null; // without one, pointers pan and zoom

  element.onpointerdown = (event) => {
    element.setPointerCapture(event.pointerId);
    element.focus({ preventScroll: true });
    pointers.set(event.pointerId, viewport.getEventPoint(event));
    drag?.cancel(); // a second finger starts a pinch, and the first one's stroke is discarded
    const isToolDrag = pointers.size === 1 && event.button === 0 && !isPanning();
    drag = isToolDrag ? startDrag(getImagePoint(event), event) : null;
  };

  element.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    const before = [...pointers.values()];
    pointers.set(event.pointerId, viewport.getEventPoint(event));
    const after = [...pointers.values()];
    if (drag) {
      const samples = event.getCoalescedEvents?.() ?? []; // available only in a secure context
      for (const sample of samples.length ? samples : [event]) drag.move(getImagePoint(sample));
      return;
    }
    const center = getCentroid(before);
    if (after.length === 2) viewport.zoom(getDistance(...after) / Math.max(1, getDistance(...before)), center);
    viewport.pan(getCentroid(after).map((value, i) => value - center[i]));
  };

  element.onpointerup = element.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId)) return;
    event.type === "pointerup" ? drag?.end() : drag?.cancel();
    drag = null;
  };

  element.oncontextmenu = (event) => event.preventDefault(); // the right button pans
  const onWheel = (event) => {
    event.preventDefault();
    // Browsers report a touchpad pinch as small wheel deltas with `ctrlKey`.
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    const rate = event.ctrlKey && Math.abs(pixels) < 50 ? 0.01 : 0.002;
    viewport.zoom(Math.exp(-rate * pixels), viewport.getEventPoint(event));
  };
  element.addEventListener("wheel", onWheel, { passive: false });
}
