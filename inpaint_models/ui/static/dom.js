// DOM helpers. Strings from users and from the server are only ever set as text, never as HTML.

export const $ = (selector) => document.querySelector(`#editor ${selector}`);
export const $$ = (selector) => [...document.querySelectorAll(`#editor ${selector}`)];

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

/** Positions `element` at `rect`, in stage coordinates, or hides it if there is no `rect`. */
export function positionElement(element, rect) {
  element.hidden = !rect;
  if (!rect) return;
  const [left, top, right, bottom] = rect;
  const lengths = { left, top, width: right - left, height: bottom - top };
  for (const [name, pixels] of Object.entries(lengths)) element.style[name] = `${pixels}px`;
}

/** Tracks drags that start on `handle`. They do not propagate to the canvas below it. */
export function addDragListeners(handle, onMove, onEnd = () => {}) {
  handle.onpointerdown = (event) => {
    event.stopPropagation();
    handle.setPointerCapture(event.pointerId);
  };
  handle.onpointermove = (event) => handle.hasPointerCapture(event.pointerId) && onMove(event);
  handle.onlostpointercapture = onEnd;
}
