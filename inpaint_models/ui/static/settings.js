// The options of requests. The form controls hold their values, which persist across a reload.

import { $, $$, createElement } from "./dom.js";
import { loadState, saveState } from "./storage.js";

const getValueProperty = (control) => (control.type === "checkbox" ? "checked" : "value");

export class Settings {
  constructor(models, onChange) {
    this.models = models;
    $("#model").append(...models.map(({ name }) => createElement("option", {}, name)));
    const [controls, stored] = [$$("[data-setting]"), loadState("settings") ?? {}];
    const getEntry = (control) => [control.id, control[getValueProperty(control)]];
    for (const control of controls) {
      if (control.id in stored) control[getValueProperty(control)] = stored[control.id];
      control.oninput = () => {
        saveState("settings", Object.fromEntries(controls.map(getEntry)));
        onChange();
      };
    }
    if (!$("#model").value) $("#model").selectedIndex = 0; // the server no longer offers the stored model
  }

  get model() {
    return $("#model").value;
  }

  set model(name) {
    $("#model").value = name;
    $("#model").oninput();
  }

  get #selectedModel() {
    return this.models.find(({ name }) => name === this.model);
  }

  get stripMetadata() {
    return $("#strip").checked;
  }

  /** The options of both a fill and an extension. */
  getEditOptions(model = this.model) {
    return { model, auto_protect: $("#auto-protect").checked };
  }

  getFillOptions({ name, hasFaceModel } = this.#selectedModel) {
    const [grow, portrait] = [$("#grow").value, hasFaceModel && $("#portrait").checked];
    return { ...this.getEditOptions(name), grow: grow === "auto" ? grow : Number(grow), portrait };
  }

  /** Resets the options that apply to one image only. */
  resetImageOptions() {
    $("#portrait").checked = false;
    $("#portrait").oninput();
  }

  render() {
    $("#model-description").textContent = this.#selectedModel.description;
    $("#portrait").disabled = !this.#selectedModel.hasFaceModel;
  }
}
