// The entry point. The page is rendered in the frame after a state change, and at no other time.

import { Controls } from "./controls.js";
import { $ } from "./dom.js";
import { Editor } from "./editor.js";
import { ExtendTool } from "./extend-tool.js";
import { addFileListeners, createExampleButtons } from "./file-input.js";
import { stopLoadingTimer } from "./gradio-timer.js";
import { addKeyboardListeners } from "./keyboard.js";
import { Stage } from "./stage.js";
import { Tools } from "./tools.js";

/** `props` are those of the component in page.py. */
export function startEditor(props) {
  let frameRequestId = null;
  function requestRender() {
    $(".layout").ariaBusy = true; // until it is rendered
    frameRequestId ??= requestAnimationFrame(() => {
      // `extendTool` is first, because it may change the viewport.
      for (const component of [extendTool, stage, tools, editor.settings, controls, editor.prefetcher])
        component.render();
      frameRequestId = null;
    });
  }

  const editor = new Editor(props, requestRender);
  const [stage, tools, extendTool] = [new Stage(editor), new Tools(editor), new ExtendTool(editor)];
  const controls = new Controls(editor, stage, extendTool);
  addFileListeners(editor);
  createExampleButtons(editor, props.examples);
  addKeyboardListeners(editor, controls, stage, tools);
  editor.restoreState();
  $(".layout").inert = false;
  requestRender();
  stopLoadingTimer(() => frameRequestId);
}
