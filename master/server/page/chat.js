// The open conversation.
import { streamChat } from "./api.js";
import { byId, copyButton, element, quietButton, showNotice } from "./dom.js";
import { saveChat } from "./history.js";
import { renderMarkdown } from "./markdown.js";
import { model } from "./models.js";
import { samplingSettings, settings } from "./settings.js";

const [scroller, list, prompt] = ["scroller", "messages", "prompt"].map(byId);

export let chat;
let running = null; // {chat, answer, abort, view}, while an answer is being written
export const changes = new EventTarget();

function save(changed) {
  saveChat(changed);
  changes.dispatchEvent(new Event("save"));
}

function describeSpeed({ predicted_n, predicted_per_second, prompt_n, cache_n, prompt_ms, draft_n, draft_n_accepted }) {
  const cached = cache_n ? ` (${cache_n} cached)` : "";
  const rate = predicted_n > 1 ? `${predicted_per_second.toFixed(1)} t/s · ` : "";
  const gain = (predicted_n / (predicted_n - draft_n_accepted)).toFixed(2);
  const drafts = draft_n ? ` · ${draft_n_accepted} of ${draft_n} drafts right, ${gain} tokens a pass` : "";
  return `${rate}${predicted_n} tokens · prompt of ${prompt_n + cache_n}${cached} in ${(prompt_ms / 1000).toFixed(2)} s${drafts}`;
}

function describeProgress({ total, cache, processed, time_ms }) {
  const seconds = ((total - processed) * time_ms) / (processed - cache) / 1000;
  const left = seconds >= 90 ? `${Math.round(seconds / 60)} min` : `${Math.ceil(seconds)} s`;
  const estimate = processed > cache && processed < total ? ` · about ${left} left` : "";
  return `reading the prompt: ${processed} of ${total} tokens${estimate}`;
}

// Keeps the blocks that have not changed, so that a selection or a focus in them survives.
function replaceChanged(parent, blocks) {
  blocks.forEach((block, index) => {
    const old = parent.children[index];
    if (!old) parent.append(block);
    else if (!old.isEqualNode(block)) old.replaceWith(block);
  });
  while (parent.children.length > blocks.length) parent.lastChild.remove();
}

function answerView(answer) {
  const label = element("summary");
  const thinking = element("div");
  const folded = element("details", {}, label, thinking);
  const content = element("div", { className: "markdown" });
  const error = element("p", { className: "error" });
  const note = element("span", { className: "note speed" });
  const copy = copyButton(() => answer.content);
  const retry = quietButton("Retry", retryLast);
  const footer = element("footer", {}, note, copy, retry);
  const view = element("article", { className: "assistant", ariaLabel: "Answer" }, folded, content, error, footer);
  view.update = () => {
    const isRunning = running?.answer === answer;
    folded.hidden = !answer.thinking;
    label.textContent = isRunning && !answer.content ? "Thinking…" : "Thinking";
    thinking.textContent = answer.thinking;
    replaceChanged(content, renderMarkdown(answer.content));
    Object.assign(error, { textContent: answer.error, hidden: !answer.error });
    note.textContent = [answer.timings && describeSpeed(answer.timings), answer.note].filter(Boolean).join(" · ");
    copy.hidden = isRunning || !answer.content;
    retry.hidden = Boolean(running) || answer !== chat.messages.at(-1);
  };
  view.update();
  if (running?.answer === answer) running.view = view;
  return view;
}

function messageView(message) {
  if (message.role === "assistant") return answerView(message);
  return element("article", { className: "user", ariaLabel: "Your message", dir: "auto" }, message.content);
}

function showControls() {
  if (document.activeElement.matches("#send, #stop, body") && getSelection().isCollapsed)
    prompt.focus({ preventScroll: true });
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

export function showChat(opened) {
  chat = running?.chat.id === opened.id ? running.chat : opened;
  byId("welcome").hidden = chat.messages.length > 0;
  list.replaceChildren(...chat.messages.map(messageView));
  scroller.scrollTop = scroller.scrollHeight;
}

// The view follows a growing answer unless the reader has scrolled away.
function redraw(view) {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 48;
  view.update();
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

// Strict templates want the roles to alternate, so questions without an answer are joined.
function messagesToSend(messages) {
  const sent = settings.system ? [{ role: "system", content: settings.system }] : [];
  for (const { role, content } of messages.filter((message) => message.content)) {
    if (sent.at(-1)?.role === role) sent.at(-1).content += `\n\n${content}`;
    else sent.push({ role, content });
  }
  return sent;
}

async function receive(run) {
  const { answer } = run;
  const body = { model: run.chat.model, messages: messagesToSend(run.chat.messages), return_progress: true, ...samplingSettings() };
  let count = 0;
  let firstAt;
  let timer = 0;
  let pauseMs = 0;
  for await (const chunk of streamChat(body, run.abort.signal)) {
    const { delta = {}, finish_reason } = chunk.choices[0] ?? {};
    answer.thinking += delta.reasoning_content ?? "";
    answer.content += delta.content ?? "";
    if (chunk.prompt_progress) answer.note = describeProgress(chunk.prompt_progress);
    if (delta.content || delta.reasoning_content) {
      firstAt ??= performance.now();
      const seconds = (performance.now() - firstAt) / 1000;
      answer.note = count && seconds > 0.1 ? `about ${(count / seconds).toFixed(1)} t/s` : "";
      count += 1;
    }
    if (chunk.timings) answer.timings = chunk.timings;
    if (finish_reason) answer.note = finish_reason === "length" ? "cut off at the limit" : "";
    // A long answer is drawn less often, so that the page stays quick to react.
    timer ||= setTimeout(() => {
      const start = performance.now();
      redraw(run.view);
      pauseMs = Math.max(30, 4 * (performance.now() - start));
      timer = 0;
    }, pauseMs);
  }
}

// An attempt that gives no text leaves the chat as it was, if it was a retry or the request was wrong.
function undo(run, error) {
  const { messages } = run.chat;
  if (run.answer.content) return false;
  if (run.replaced?.content) {
    messages.splice(-1, 1, run.replaced);
  } else if ([400, 413].includes(error.status) && !run.answer.thinking && run.chat === chat) {
    const [question] = messages.splice(-2);
    prompt.value = [question.content, prompt.value].filter(Boolean).join("\n\n");
    fitPrompt();
  } else {
    return false;
  }
  showNotice(run.answer.error);
  return true;
}

async function writeAnswer(replaced) {
  const answer = { role: "assistant", content: "", thinking: "", note: "waiting…" };
  const run = (running = { chat, answer, replaced, abort: new AbortController() });
  let isUndone = false;
  chat.model = model;
  chat.messages.push(answer);
  showNotice("");
  if (!replaced) save(asIfStopped(run));
  showChat(chat);
  showControls();
  byId("announcer").textContent = "";
  try {
    await receive(run);
  } catch (error) {
    answer.note = stoppedNote(answer);
    if (!run.abort.signal.aborted) answer.error = error instanceof TypeError ? "The server cannot be reached." : error.message;
    isUndone = undo(run, error);
  }
  running = null;
  if (!run.isForgotten) save(run.chat);
  if (isUndone) showChat(chat);
  else if (list.lastChild?.update) redraw(list.lastChild);
  showControls();
  byId("announcer").textContent = answer.error ?? answer.content;
}

function stoppedNote({ note }) {
  return note.startsWith("about") ? `${note} · stopped` : "stopped";
}

// What to keep of a chat in case the page is closed in mid-answer.
function asIfStopped({ chat: own, answer, replaced }) {
  const last = !answer.content && replaced?.content ? replaced : { ...answer, note: stoppedNote(answer) };
  return { ...own, messages: [...own.messages.slice(0, -1), last] };
}

function retryLast() {
  writeAnswer(chat.messages.pop());
}

// For a chat that is being deleted.
export function forget(id) {
  if (running?.chat.id !== id) return;
  running.isForgotten = true;
  running.abort.abort();
}

function fitPrompt() {
  prompt.style.height = "auto";
  prompt.style.height = `${prompt.scrollHeight + 2}px`;
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  if (running || !prompt.value.trim()) return;
  chat.messages.push({ role: "user", content: prompt.value.toWellFormed?.() ?? prompt.value });
  prompt.value = "";
  fitPrompt();
  writeAnswer();
};
prompt.oninput = fitPrompt;
prompt.onkeydown = (event) => {
  // Enter also confirms a word in an input method, and a touch keyboard has no Shift to go with it.
  const isComposing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
byId("stop").onclick = () => running?.abort.abort();
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && !byId("settings").open) running?.abort.abort();
});
// A hidden page may be closed without another word.
document.addEventListener("visibilitychange", () => {
  if (document.hidden && running && !running.isForgotten) saveChat(asIfStopped(running));
});
