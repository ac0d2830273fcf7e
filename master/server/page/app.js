// The page's frame: its views, the list of chats, and the watch on the server.
import { get } from "./api.js";
import { changes, chat, forget, showChat } from "./chat.js";
import { setBadge, showCluster, showNoCluster } from "./cluster.js";
import { byId, element, quietButton } from "./dom.js";
import { deleteChat, listChats, loadChat, newChat } from "./history.js";
import { model, preferModel, showModels } from "./models.js";
import { openSettings, showDefaults } from "./settings.js";

const POLL_MS = 1000;
const viewButtons = document.querySelectorAll("#views button");

function showView(name) {
  document.body.dataset.view = name;
  for (const button of viewButtons) button.ariaCurrent = button.dataset.view === name ? "true" : null;
}

function open(opened) {
  showView("chat");
  showChat(opened);
  preferModel(opened.model);
  history.replaceState(null, "", `#${opened.id}`);
  showChats();
  byId("prompt").focus();
}

function remove(id, title) {
  if (!confirm(`Delete "${title}"?`)) return;
  forget(id);
  deleteChat(id);
  if (id === chat.id) open(newChat());
  else showChats();
}

function chatItem({ id, messages }) {
  const title = [...messages[0].content.trim().slice(0, 160)].slice(0, 60).join("");
  const ariaCurrent = id === chat.id ? "true" : null;
  const onclick = () => open(loadChat(id) ?? newChat());
  const deleter = Object.assign(quietButton("✕", () => remove(id, title)), { ariaLabel: `Delete ${title}` });
  return element("li", {}, element("button", { className: "title", onclick, ariaCurrent }, title), deleter);
}

function showChats() {
  byId("chats").replaceChildren(...listChats().map(chatItem));
}

let defaultsOf = null; // the query of the model whose defaults are shown
let hasAskedForKey = false;

function listNothingWhileLoading(error) {
  if (error.status !== 503) throw error;
  return { data: [], models: [] };
}

async function watchServer() {
  try {
    showModels(await get("models").catch(listNothingWhileLoading));
    const query = model ? `model=${encodeURIComponent(model)}` : "";
    const report = await get(query ? `cluster?${query}` : "cluster");
    setBadge(byId("state"), report.state);
    showCluster(report);
    if (defaultsOf !== query && report.state === "ready") {
      // It may just have been unloaded, and must not come back only for this.
      const props = await get(`props?autoload=false&${query}`).catch(() => null);
      if (props) showDefaults(props.default_generation_settings.params);
      defaultsOf = props && query;
    }
  } catch (error) {
    const needsKey = error.status === 401;
    setBadge(byId("state"), needsKey ? "needs a key" : "offline");
    showNoCluster(needsKey ? "Give the API key under Settings." : "The server cannot be reached.");
    if (needsKey && !hasAskedForKey && !byId("settings").open) openSettings("key");
    hasAskedForKey ||= needsKey;
    defaultsOf = null;
  }
  setTimeout(watchServer, POLL_MS);
}

for (const button of viewButtons) button.onclick = () => showView(button.dataset.view);
byId("new-chat").onclick = () => open(newChat());
changes.addEventListener("save", showChats);
addEventListener("storage", (event) => {
  const changed = event.key?.endsWith(chat.id) && loadChat(chat.id); // by another tab
  if (changed) showChat(changed);
  showChats();
});
open(loadChat(location.hash.slice(1)) ?? newChat());
watchServer();
