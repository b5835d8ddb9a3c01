// Gradio 6.34 never stops the timer of its loading screen, whose requestAnimationFrame loop keeps an idle page busy.
// Frame request ids are sequential, so the timer's id is the gap between two of ours.

const CONFIRMATION_FRAMES = 30; // consecutive frames with exactly one other request; Gradio's animations are shorter

/** `getEditorRequestId` returns the id of the editor's own frame request, which must not be canceled. */
export function stopLoadingTimer(getEditorRequestId) {
  let [previousId, frameCount] = [Number.NaN, 0];
  function onFrame() {
    const id = requestAnimationFrame(onFrame);
    const otherRequestCount = id - previousId - 1;
    frameCount = otherRequestCount === 1 && id - 1 !== getEditorRequestId() ? frameCount + 1 : 0;
    previousId = id;
    if (frameCount === CONFIRMATION_FRAMES) cancelAnimationFrame(id - 1);
    if (otherRequestCount === 0) cancelAnimationFrame(id);
  }
  requestAnimationFrame(onFrame);
}
