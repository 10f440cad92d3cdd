// Building elements. A string only ever becomes a text node, so no one's text is read as markup.

/** `h("a.button.primary", {href, onclick}, "Text", [more])`. The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.append(...shown(rest));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "value" || name === "checked") element[name] = value ?? "";
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

function shown(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}

/** Replace the children, and keep the keyboard's focus on the control that had it, and its caret. */
export function fill(container, ...children) {
  const old = document.activeElement;
  const focused = container.contains(old) && identity(old);
  container.replaceChildren(...shown(children));
  if (!focused) return;
  const controls = container.querySelectorAll("a, button, input, select, textarea, summary, [tabindex]");
  const heir = [...controls].find((control) => identity(control) === focused);
  heir?.focus({ preventScroll: true });
  if (heir?.selectionStart != null && heir.value === old.value)
    heir.setSelectionRange(old.selectionStart, old.selectionEnd);
}

function identity(control) {
  return control.dataset.key || control.id || control.getAttribute("href") || control.textContent;
}

/** An element whose `show(value)` draws only when the value has changed, so that a selection survives polling. */
export function region(selector, draw) {
  const element = h(selector);
  let drawn;
  element.show = (value) => {
    const signature = JSON.stringify([value]);
    if (signature !== drawn) fill(element, draw(value));
    drawn = signature;
  };
  return element;
}

/** The parts that are there, with `between` between them. */
export const joined = (parts, between) => parts.filter(Boolean).map((part, index) => [index > 0 && between, part]);

/** Have the browser save `blob` as the file `name`. */
export function saveAs(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

let withNames = (text) => text;

/** `parts/names.js` calls this, to turn the names in sentences into links. */
export function drawNamesWith(draw) {
  withNames = draw;
}

/** A sentence from the server, with its `quoted` words set as code. A command stays as it is to be typed. */
export function sentence(text) {
  const parts = text.split("`");
  const code = (part) => h("code", part.includes(" ") ? part : withNames(part));
  return parts.length % 2 ? parts.map((part, index) => (index % 2 ? code(part) : withNames(part))) : withNames(text);
}
