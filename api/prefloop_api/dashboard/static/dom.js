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

/** Replace the children, and keep the keyboard's focus on the control that had it. */
export function fill(container, ...children) {
  const focused = container.contains(document.activeElement) && identity(document.activeElement);
  container.replaceChildren(...shown(children));
  if (!focused) return;
  const controls = container.querySelectorAll("a, button, input, select, textarea, summary, [tabindex]");
  [...controls].find((control) => identity(control) === focused)?.focus({ preventScroll: true });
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
