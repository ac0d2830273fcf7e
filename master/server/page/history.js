// Chats in the browser's storage, one key each, so that two tabs do not overwrite each other's.
// A chat is {version: 1, id, changed, messages: [{role, content, thinking, timings, note, error}]},
// with the `model` of its latest answer where the server had several.
import { showNotice } from "./dom.js";

const PREFIX = "shoal.chat.";

export function readStored(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

export function store(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
  } catch {
    showNotice("The browser's storage is full or switched off, so this is not saved. Deleting old chats may help.");
  }
}

export function newChat() {
  const id = `${Date.now().toString(36)}-${Math.random().toString(36).slice(2, 8)}`;
  return { version: 1, id, changed: 0, messages: [] };
}

export function listChats() {
  let keys = [];
  try {
    keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  } catch {
    // storage is switched off, which the first save reports
  }
  const chats = keys.map(readStored).filter((chat) => chat?.messages?.length);
  return chats.sort((a, b) => b.changed - a.changed);
}

export function saveChat(chat) {
  chat.changed = Date.now();
  store(PREFIX + chat.id, chat);
}

export const loadChat = (id) => readStored(PREFIX + id);
export const deleteChat = (id) => localStorage.removeItem(PREFIX + id);
