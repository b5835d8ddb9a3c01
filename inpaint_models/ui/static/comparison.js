// The dialog that shows every model on the same mask. It is rebuilt each time that it opens.

import { $, createElement } from "./dom.js";
import { callAction } from "./gradio-client.js";

/** Returns the version and masks to compare on: the current mask, or else the one that was just filled. */
export function getComparisonInput(history) {
  if (!history) return null;
  const { operations, protection } = history.getMasks();
  if (operations.length) return { version: history.version.id, operations, protection };
  if (history.lastStep?.action !== "fill_mask") return null;
  const { request } = history.lastStep;
  return { version: request.version, operations: request.operations, protection };
}

function createResultElements({ stages, seconds, scores, notes }) {
  const image = createElement("img", { alt: "The filled part of the photo" });
  const buttons = stages.map(([name]) => createElement("button", { type: "button" }, name));
  buttons.forEach((button, index) => {
    button.onclick = () => {
      image.src = stages[index][1];
      for (const other of buttons) other.ariaPressed = other === button;
    };
  });
  buttons.at(-1).click();
  const metrics = scores ? [`PSNR ${scores.psnr.toFixed(2)} dB`, `SSIM ${scores.ssim.toFixed(3)}`] : [];
  return [
    image,
    createElement("div", { className: "chips", role: "group", ariaLabel: "Stages" }, ...buttons),
    createElement("p", { className: "metrics" }, [`${seconds.toFixed(2)} s`, ...metrics].join(" · ")),
    createElement("p", { className: "hint" }, notes.join(" ")),
  ];
}

export async function openComparison(editor) {
  const [dialog, controller, { history, settings }] = [$("#comparison"), new AbortController(), editor];
  const cards = settings.models.map((model) => {
    const { name, description } = model;
    const request = { session: history.session, ...getComparisonInput(history), ...settings.getFillOptions(model) };
    const useButton = createElement("button", { type: "button", className: "outlined", disabled: true }, "Use this");
    useButton.onclick = () => {
      dialog.close();
      settings.model = name;
      history.operations.length ? editor.fillMask() : editor.repeatEdit(0);
    };
    const header = createElement("header", {}, createElement("h3", { title: description }, name), useButton);
    const placeholder = createElement("div", { className: "placeholder loading" });
    return {
      request,
      useButton,
      placeholder,
      card: createElement("article", { ariaLabel: name }, header, placeholder),
    };
  });
  $(".cards").replaceChildren(...cards.map(({ card }) => card));
  dialog.onclose = () => controller.abort();
  dialog.showModal();

  const { signal } = controller;
  for (const { request, useButton, placeholder } of cards) {
    try {
      placeholder.replaceWith(...createResultElements(await callAction("compare_model", request, { signal })));
      useButton.disabled = false;
    } catch (error) {
      if (signal.aborted) return;
      placeholder.replaceWith(createElement("p", { className: "placeholder" }, error.message));
    }
  }
}
