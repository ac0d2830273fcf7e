// Building the page's elements. Strings become text nodes, and nothing is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function quietButton(label, onclick) {
  return element("button", { type: "button", className: "quiet", onclick }, label);
}

// The clipboard's own API is missing on a page that came over plain HTTP from another machine.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const focused = document.activeElement;
  const field = element("textarea", { className: "unseen", value: text });
  document.body.append(field);
  field.select();
  const hasCopied = document.execCommand("copy");
  field.remove();
  focused.focus();
  if (!hasCopied) throw new Error("not copied");
}

export function copyButton(getText) {
  const button = quietButton("Copy", async () => {
    button.textContent = await copy(getText()).then(() => "Copied", () => "Not copied");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return button;
}

export function showNotice(text) {
  Object.assign(byId("notice"), { textContent: text ?? "", hidden: !text });
}
