// The model's name in the header, which is a picker where the server has several.
import { byId, element } from "./dom.js";
import { readStored, store } from "./history.js";

const KEY = "shoal.model";
const picker = element("select", { ariaLabel: "Model" });
let wanted = readStored(KEY);
let shown = "";

// The name to send, or undefined where the server has only one model.
export let model;

function choose() {
  const names = [...picker.options].map((option) => option.value);
  model = names.includes(wanted) ? wanted : names.includes(model) ? model : names[0];
  picker.value = model ?? "";
}

// For a chat that has been opened. One from before the picker names no model.
export function preferModel(name) {
  wanted = name ?? wanted;
  choose();
}

// Takes what /models lists. An open picker would close if it were made again for nothing.
export function showModels({ data, models }) {
  const chatModels = data.filter((_, index) => models[index].capabilities.includes("completion"));
  const offered = data.length > 1 ? (chatModels.length ? chatModels : data) : [];
  const options = offered.map(({ id, status }) =>
    element("option", { value: id }, status.value === "unloaded" ? id : `${id} (${status.value})`),
  );
  const labels = JSON.stringify([data[0]?.id, ...options.map((option) => option.text)]);
  if (labels === shown) return;
  shown = labels;
  model ??= offered.find(({ status }) => status.value === "loaded")?.id;
  picker.replaceChildren(...options);
  if (!options.length) byId("model").textContent = data[0]?.id ?? "";
  else if (!picker.isConnected) byId("model").replaceChildren(picker);
  choose();
}

picker.onchange = () => {
  preferModel(picker.value);
  store(KEY, wanted);
};
