// Keeping a page current, and saying so where it cannot be.

import { ApiError, getIfThere, noAnswer, request } from "./api.js";
import { fill, h } from "./dom.js";
import { emptyState } from "./parts/basics.js";

const PROBE_SECONDS = 2;

/** Why the banner is up: the open page could not refresh, or some request got no answer. */
const troubles = { page: null, server: null };

function tell(changes) {
  const { page, server } = Object.assign(troubles, changes);
  const message = page ?? server;
  const [banner, text] = [document.getElementById("offline"), `${message} This page may be out of date; trying again.`];
  if (!message || banner.textContent !== text) banner.textContent = message ? text : "";
}

/** On any page, and before the first is drawn. `serverback` is dispatched at the end. */
async function awaitServer() {
  if (troubles.server) return;
  do {
    tell({ server: noAnswer().message });
    await new Promise((resolve) => setTimeout(resolve, PROBE_SECONDS * 1000));
  } while (!(await request("readyz").catch(() => null)));
  tell({ server: null });
  dispatchEvent(new Event("serverback"));
}

addEventListener("serveraway", awaitServer);

/** Another 404, such as that of a file of the job, is not the subject's own. */
async function isDeleted(subject, error) {
  return Boolean(subject) && error.status === 404 && (await getIfThere(subject.url).catch(() => true)) === null;
}

function showDeleted({ noun, back: [href, label] }) {
  const main = document.getElementById("page");
  const name = main.querySelector("h1")?.textContent;
  const state = emptyState(
    `This ${noun} has been deleted`,
    "It went while this page was open.",
    h("a.button", { href }, label),
  );
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  fill(main, name && h(".page-head", h("h1", name)), h("div", { role: "alert" }, state));
  main.focus({ preventScroll: true });
}

/**
 * Run `refresh` now, and then every `seconds` while the page is open and in view. The first run's error is thrown,
 * and later ones go to the banner. Returns a function that refreshes at once; runs never overlap.
 *
 * `subject` is `{noun, url, back: [href, label]}`. Once `url` gives 404, the page makes way for a word on that.
 */
export async function keepFresh(signal, refresh, seconds = () => 2, subject = null) {
  try {
    await refresh();
  } catch (error) {
    if (!(await isDeleted(subject, error))) throw error;
    throw new ApiError(404, { message: `This ${subject.noun} has been deleted, or the address is wrong.` });
  }
  let [timer, running, isOver] = [null, Promise.resolve(), false];

  async function run() {
    clearTimeout(timer);
    if (signal.aborted || isOver) return;
    let trouble = null;
    try {
      await refresh();
    } catch (error) {
      isOver = await isDeleted(subject, error);
      if (!isOver) trouble = error.message;
      if (error.status === undefined && !signal.aborted) reportError(error);
    }
    if (signal.aborted) return;
    tell({ page: trouble });
    if (isOver) showDeleted(subject);
    else schedule();
  }

  const now = () => (running = running.then(run));
  const nowIfSeen = () => document.hidden || now();
  const schedule = () => (timer = setTimeout(nowIfSeen, seconds() * 1000));
  document.addEventListener("visibilitychange", nowIfSeen, { signal });
  addEventListener("serverback", nowIfSeen, { signal });
  signal.addEventListener("abort", () => tell({ page: null }));
  schedule();
  return now;
}
