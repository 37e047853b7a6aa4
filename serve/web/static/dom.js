// DOM helpers. Strings become text nodes, never markup, so a report cannot inject HTML.

const getById = (id) => document.getElementById(id);

/** Set an element's attributes and return it. A name that starts with "on" adds a listener. */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return element;
}

/** Replace an element's children and return it. Arrays are flattened and falsy values skipped. */
function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** Create an HTML element. */
function createHtml(tag, attributes = {}, ...children) {
  return setChildren(setAttributes(document.createElement(tag), attributes), children);
}

/** Create an SVG element. */
function createSvg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return setChildren(setAttributes(element, attributes), children);
}

const createMutedText = (text) => createHtml("span", { class: "muted" }, text);
const createButton = (label, onclick) => createHtml("button", { type: "button", onclick }, label);

/** Make the browser save `blob` as `fileName`. */
function saveBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createHtml("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Copy `text` to the clipboard. Unlike navigator.clipboard, this also works without HTTPS. */
function copyText(text) {
  const handleCopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", handleCopy);
  document.execCommand("copy");
  document.removeEventListener("copy", handleCopy);
}
