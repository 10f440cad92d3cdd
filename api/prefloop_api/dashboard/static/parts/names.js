// Jobs, datasets, rounds, models and feedback by name. Each becomes a link once the server has said that it exists.

import { get } from "../api.js";
import { drawNamesWith, fill, h } from "../dom.js";
import { shortId } from "../format.js";
import { datasetLink, feedbackLink, jobLink, modelLink, roundLink } from "../links.js";

// An id, or `name@version` or `name@alias` where that is no part of a path or an address. A full stop is no part of it.
const NAME =
  /(?<![\w/@.-])((?:job|ds|round)_[0-9A-Z]{26}|[A-Za-z0-9][\w.-]{0,95}@(?:\d{1,9}|[A-Za-z](?:[\w.-]{0,62}\w)?))(?![\w/@-])/;
const FEEDBACK = "feedback:";
const NAMES_AT_ONCE = 40;
const CHECK_SECONDS = 10;

/** The server's last word on each name: a title, null for what is deleted, or nothing for what it does not know. */
const titles = new Map();
const unchecked = new Set();
let checking = Promise.resolve();

function address(name) {
  if (name.includes("@")) return modelLink(name);
  if (name.startsWith(FEEDBACK)) return feedbackLink(name.slice(FEEDBACK.length));
  return { job: jobLink, ds: datasetLink, round: roundLink }[name.split("_")[0]](name);
}

function draw(element) {
  const { name, label } = element.dataset;
  const [title, bare] = [titles.get(name), label ?? name.replace(FEEDBACK, "")];
  if (element.hasChildNodes() && element.drawn === title) return;
  element.drawn = title;
  if (title === undefined) return fill(element, bare);
  if (title === null) return fill(element, h("span.deleted", bare, " (deleted)"));
  const text = label ?? (name.startsWith("job_") && !name.includes("@") ? `${title} ${shortId(name)}` : title);
  fill(element, h("a", { href: address(name), title: text !== name && name }, text));
}

async function checkAll() {
  const elements = [...unchecked];
  unchecked.clear();
  const names = [...new Set(elements.map(({ dataset }) => dataset.name))];
  while (names.length) {
    const asked = names.splice(0, NAMES_AT_ONCE);
    const found = await get("dashboard/names", { name: asked }).catch(() => null); // the next check asks again
    if (found) for (const name of asked) titles.set(name, found[name]);
  }
  elements.forEach(draw);
}

function check(element) {
  if (!unchecked.size) checking = checking.then(checkAll);
  unchecked.add(element);
}

/** `name` is an id, `name@version`, `name@alias` or `feedback:name`. `label` stands in place of its own title. */
export function named(name, label) {
  const element = h("span.named", { "data-name": name, "data-label": label });
  draw(element);
  check(element);
  return element;
}

/** Text, in which each name is drawn by `named`. */
export const withNames = (text) => text.split(NAME).map((part, index) => (index % 2 ? named(part) : part));

// The raters' page does not import this module, so its sentences stay plain and it asks for nothing.
drawNamesWith(withNames);
setInterval(() => document.hidden || document.querySelectorAll(".named").forEach(check), CHECK_SECONDS * 1000);
