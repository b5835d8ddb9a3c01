// Keyboard shortcuts.

import { $ } from "./dom.js";

const TOOL_KEYS = { s: "select", b: "brush", e: "eraser", p: "protect", t: "text", x: "extend", m: "mask" };
const BUTTON_KEYS = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", Delete: "clear" };
const CTRL_BUTTON_KEYS = { z: "undo", Z: "redo", y: "redo", s: "download" };

export function addKeyboardListeners(editor, controls, stage, tools) {
  const setKeyState = (key, isDown) => {
    if (key === "o") stage.showOriginal(isDown);
    if (key === " ") tools.isPanning = isDown;
    editor.requestRender();
  };

  /** Returns the key's command, if it has one. Enter and Space are left to a focused control. */
  function getCommand({ key, ctrlKey, metaKey, altKey, shiftKey, target }) {
    const name = key.length === 1 ? key.toLowerCase() : key;
    if (key === "[" || key === "]") return () => tools.resizeBrush(key === "[" ? -1 : 1); // some layouts need AltGr
    if (ctrlKey || metaKey) {
      const id = CTRL_BUTTON_KEYS[shiftKey ? name.toUpperCase() : name];
      return id && (() => controls.pressButton(id));
    }
    if (altKey || ([" ", "Enter"].includes(key) && target.matches("button, input, select, summary, a"))) return null;
    if (name in TOOL_KEYS) return () => editor.setTool(TOOL_KEYS[name]);
    if (name in BUTTON_KEYS) return () => controls.pressButton(BUTTON_KEYS[name]);
    if (name === "o" || name === " ") return () => setKeyState(name, true);
    return {
      0: () => editor.viewport.fitImage(),
      Enter: () => controls.pressButton(editor.tool === "extend" ? "extend" : "remove"),
      Escape: () => controls.cancelRequests(),
    }[name];
  }

  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input[type=number], input[type=text], textarea");
    const command = editor.history && !isTyping && !$("#comparison").open && getCommand(event);
    if (!command) return;
    event.preventDefault();
    command();
  });
  // A clicked button would keep the focus, and Space would press it again.
  $(".layout").addEventListener("click", ({ detail, target }) => {
    if (detail && target.closest("button")) $(".surface").focus({ preventScroll: true });
  });
  document.addEventListener("keyup", ({ key }) => setKeyState(key.toLowerCase(), false));
  window.addEventListener("blur", () => {
    for (const key of ["o", " "]) setKeyState(key, false);
  });
}
