// The last result for each dataset and model. All outlast Back, and the newest outlast a reload.

import { draftStore } from "../drafts.js";

// Of the five million or so that a tab may store. The rest is for what people type.
const MOST_CHARACTERS = 2_000_000;

const store = draftStore("audits");
const results = new Map(store.read());
let stored = new Set(results.keys());

export const resultOf = (key) => results.get(key);
export const outlastsReload = (key) => stored.has(key);

/** Without a `result`, the one under `key` is dropped. */
export function keepResult(key, result) {
  results.delete(key);
  if (result) results.set(key, result);
  const fitting = [];
  let room = MOST_CHARACTERS;
  for (const entry of [...results].reverse()) {
    const { length } = JSON.stringify(entry);
    if (length > room) continue;
    room -= length;
    fitting.unshift(entry);
  }
  stored = new Set(store.write(fitting) ? fitting.map(([name]) => name) : []);
}
