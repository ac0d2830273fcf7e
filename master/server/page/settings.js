// The settings and their dialog. Each is a string, and an empty one leaves the server's default.
import { byId } from "./dom.js";
import { readStored, store } from "./history.js";

const KEY = "shoal.settings";
const SAMPLING = ["temperature", "top_k", "top_p", "min_p", "repeat_penalty", "max_tokens", "seed"];
const dialog = byId("settings");
const form = dialog.querySelector("form");

export let settings = readStored(KEY) ?? {};

export function samplingSettings() {
  const given = SAMPLING.filter((name) => settings[name]);
  return Object.fromEntries(given.map((name) => [name, Number(settings[name])]));
}

export function showDefaults(defaults) {
  for (const name of SAMPLING)
    if (name !== "seed" && defaults[name] >= 0) form.elements[name].placeholder = defaults[name];
}

export function openSettings(focused = "system") {
  for (const field of form.querySelectorAll("[name]")) field.value = settings[field.name] ?? "";
  dialog.showModal();
  form.elements[focused].focus();
}

function applyTheme() {
  document.documentElement.dataset.theme = settings.theme ?? "";
}

form.addEventListener("submit", () => {
  settings = Object.fromEntries(new FormData(form));
  store(KEY, settings);
  applyTheme();
});
byId("open-settings").onclick = () => openSettings();
byId("cancel-settings").onclick = () => dialog.close();
applyTheme();
