// Opens an image from the file chooser, a drop or a paste anywhere on the page, or an example button.

import { $, $$, createElement } from "./dom.js";

function addChooserListener(input, onFile) {
  input.onchange = () => {
    if (input.files.length) onFile(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
}

export function addFileListeners(editor) {
  const openFile = (file) => {
    $("#comparison").close();
    editor.openFile(file);
  };
  addChooserListener($("#photo-file"), openFile);
  addChooserListener($("#mask-file"), (file) => editor.uploadMask(file));
  for (const button of $$("[data-file-input]")) button.onclick = () => $(button.dataset.fileInput).click();

  document.addEventListener("paste", (event) => {
    if (!event.clipboardData.files.length) return;
    event.preventDefault();
    openFile(event.clipboardData.files[0]);
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      $(".drop-zone").hidden = type !== "dragover";
      if (type === "drop" && event.dataTransfer.files.length) openFile(event.dataTransfer.files[0]);
    });
  }
}

export function createExampleButtons(editor, examples) {
  const createButton = ({ caption, thumbnail }, index) =>
    createElement(
      "button",
      { type: "button", title: caption, ariaLabel: caption, onclick: () => editor.openExample(index) },
      createElement("img", { src: thumbnail, alt: "", draggable: false }),
      createElement("span", {}, caption),
    );
  for (const list of $$(".examples")) list.append(...examples.map(createButton));
}
