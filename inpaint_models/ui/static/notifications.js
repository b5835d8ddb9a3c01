// Notes appear in the side panel, where they cover nothing. A notice needs attention, and appears over the stage.

import { $ } from "./dom.js";

export function showNotes(notes) {
  $(".notes").textContent = notes.join(" ");
}

/** `action`, which is { label, onClick }, adds a button. */
export function showNotice(text, { isError = false, action } = {}) {
  $(".notice").hidden = false;
  $(".notice").classList.toggle("error", isError);
  $(".notice p").textContent = text;
  Object.assign($("#notice-action"), { hidden: !action, textContent: action?.label, onclick: action?.onClick });
}

export function dismissNotice() {
  $(".notice").hidden = true;
}
