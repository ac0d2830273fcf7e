// Markdown as elements. HTML in it stays text, and an image becomes a link, so nothing is loaded.
import { copyButton, element } from "./dom.js";

const MAX_DEPTH = 12;
const FENCE = /^( *)(`{3,}|~{3,})([^`]*)$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
// A bare link has letters of any script, and brackets that pair up. It ends before a sentence's
// punctuation, also where no space follows that, as in Chinese. Scripts whose words follow a link
// without a space belong to it only in a part that begins with them, as in /wiki/北京2008年.
const SCRIPTS = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar"];
const UNSPACED = `[${SCRIPTS.map((script) => `\\p{sc=${script}}`).join("")}ー・]`;
const NO_PROSE = `(?!(?=${UNSPACED})(?<![/=#_(&?:+.-]|${UNSPACED}[A-Za-z0-9·]{0,40}))`;
const URL_CHARACTER = NO_PROSE + /[^\s<>"`()[\]{}|\\^“”„«»‹›—…、。〈-】〔-〛！（），．：；？]/u.source;
const URL_PARENTHESES = `\\((?:${URL_CHARACTER}|\\(${URL_CHARACTER}*\\))*\\)`;
const URL_PART = `${URL_CHARACTER}|${URL_PARENTHESES}|\\[${URL_CHARACTER}*\\]`;
const URL_END = `${NO_PROSE}[\\p{L}\\p{M}\\p{N}_/=+#-]|${URL_PARENTHESES}`;
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]\n]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    new RegExp(`(?<url>https?://(?:${URL_PART})*(?:${URL_END}))`),
    /\*\*(?<strong>[^\s][^]{0,2000}?)(?<!\s)\*\*(?!\*)/,
    /(?<!\w)__(?<lowStrong>[^\s_][^]{0,2000}?)(?<!\s)__(?!\w)/,
    /~~(?<del>[^\s~][^]{0,2000}?)~~/,
    /\*(?<em>[^\s*](?:[^*]|\*\*[^*]{1,500}\*\*){0,2000}?)(?<!\s)\*(?!\*)/,
    /(?<!\w)_(?<lowEm>[^\s_][^_]{0,2000})(?<!\s)_(?!\w)/,
  ].map((pattern) => pattern.source).join("|"),
  "gu",
);

function link(href, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return null;
  return element("a", { href, target: "_blank", rel: "noopener noreferrer" }, ...label);
}

function span(found, depth) {
  const { escaped, code, label, target, url, strong, lowStrong, del, em, lowEm } = found.groups;
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (url) return link(url, [url]);
  if (target) return link(target, label ? spans(label, depth + 1) : [target]) ?? found[0];
  const tag = del ? "del" : em || lowEm ? "em" : "strong";
  return element(tag, {}, ...spans(strong ?? lowStrong ?? del ?? em ?? lowEm, depth + 1));
}

function spans(text, depth = 0) {
  const parts = [];
  let end = 0;
  for (const found of depth < MAX_DEPTH ? text.matchAll(SPAN) : []) {
    parts.push(text.slice(end, found.index), span(found, depth));
    end = found.index + found[0].length;
  }
  return [...parts, text.slice(end)];
}

const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, width) => line.slice(Math.min(width, indentOf(line)));

// Removes and returns the lines at the front that pass the test.
function takeWhile(lines, test) {
  const count = lines.findIndex((line, index) => !test(line, index));
  return lines.splice(0, count < 0 ? lines.length : count);
}

// A block that is still being written lacks its closing fence.
function codeBlock(lines) {
  const [, indent, fence, language] = lines.shift().match(FENCE);
  const closes = (line) => line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim());
  const text = takeWhile(lines, (line) => !closes(line))
    .map((line) => outdent(line, indent.length))
    .join("\n");
  lines.shift();
  const bar = element("div", { className: "note" }, language.trim() || "text", copyButton(() => text));
  const code = element("pre", { tabIndex: 0 }, element("code", {}, text));
  return element("div", { className: "code" }, bar, code);
}

function heading(lines) {
  const [, marks, text] = lines.shift().match(HEADING);
  return element(`h${Math.min(marks.length + 2, 6)}`, {}, ...spans(text));
}

function quote(lines, depth) {
  const inside = takeWhile(lines, (line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
  return element("blockquote", {}, ...blocks(inside, depth + 1));
}

function list(lines, depth) {
  const numberOf = (line) => parseInt(line.match(ITEM)[2]);
  const start = numberOf(lines[0]);
  const made = isNaN(start) ? element("ul") : element("ol", { start });
  while (lines.length && ITEM.test(lines[0]) && isNaN(numberOf(lines[0])) === isNaN(start)) {
    const [marker, indent] = lines[0].match(ITEM);
    const first = lines.shift().slice(marker.length);
    const rest = takeWhile(lines, (line) => !line.trim() || indentOf(line) > indent.length);
    const inside = [first, ...rest.map((line) => outdent(line, marker.length))];
    made.append(element("li", {}, ...blocks(inside, depth + 1)));
  }
  return made;
}

function startsTable([first, second = ""]) {
  return first.includes("|") && /^[ |:-]+$/.test(second) && second.includes("|") && second.includes("-");
}

function table(lines) {
  const row = (line, tag) => {
    const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
    return element("tr", {}, ...cells.map((cell) => element(tag, {}, ...spans(cell.trim()))));
  };
  const [head, , ...body] = takeWhile(lines, (line) => line.includes("|"));
  const rows = [row(head, "th"), ...body.map((line) => row(line, "td"))];
  return element("div", { className: "table" }, element("table", {}, ...rows));
}

function readerFor(lines, depth) {
  if (FENCE.test(lines[0])) return codeBlock;
  if (HEADING.test(lines[0])) return heading;
  if (RULE.test(lines[0])) return (rest) => rest.shift() && element("hr");
  if (depth < MAX_DEPTH && QUOTE.test(lines[0])) return quote;
  if (depth < MAX_DEPTH && ITEM.test(lines[0])) return list;
  return startsTable(lines) ? table : null;
}

function paragraph(lines, depth) {
  const own = takeWhile(lines, (line, index) => line.trim() && !readerFor([line, lines[index + 1]], depth));
  return element("p", { dir: "auto" }, ...spans(own.join("\n")));
}

function blocks(lines, depth) {
  const made = [];
  while (lines.length) {
    if (lines[0].trim()) made.push((readerFor(lines, depth) ?? paragraph)(lines, depth));
    else lines.shift();
  }
  return made;
}

export const renderMarkdown = (text) => blocks(text.split(/\r?\n/), 0);
