// One file on its way to becoming a dataset. How it is read belongs to it alone.

import { path, randomId, remove } from "../api.js";
import { fill, h } from "../dom.js";
import { percent } from "../format.js";
import { datasetLink } from "../links.js";
import { notice } from "../parts/basics.js";
import { datasetLabel, holdings } from "../parts/dataset-label.js";
import { upload } from "../upload.js";
import { keptReading } from "./kept.js";
import { NO_MEANINGS, readingPicker } from "./picker.js";
import { inPickerWords } from "./words.js";

// One at a time: a browser has few connections, and the pages need some too.
let turn = Promise.resolve();

export function chooseFile(onChosen) {
  const input = h("input", { type: "file", onchange: () => input.files.length && onChosen(input.files[0]) });
  input.click();
}

/** Gives what stood in its way, if anything did. */
const deleteDataset = ({ id }) =>
  remove(path`v1/datasets/${id}`).then(
    () => null,
    (error) => (error.status === 404 ? null : error.message),
  );

/**
 * An element with `start()`. `earlier` is the dataset that this file was read as before. `onDone` is told of the new
 * dataset, and answers whether the page has shown it, so that this element has nothing left to say.
 */
export function uploadEntry({ file, reading = { options: {}, picks: null }, earlier }, onDone) {
  const [title, state, outlet, body, actions] = [h("strong"), h(".stack"), h("div"), h("div"), h(".actions")];
  const close = h("button.quiet", { onclick: () => (element.isBusy ? sending.abort() : discard()) });
  const head = h(".spread", title, close);
  const element = h(
    "li.upload.stack",
    { tabindex: -1 },
    head,
    h("div", { role: "status" }, state),
    outlet,
    body,
    actions,
  );
  const button = (selector, label, onclick) => h(selector, { onclick }, label);
  // The same request again, after a lost answer, makes no second dataset.
  let keys, kept, picker, sending, alive;

  function take(chosen) {
    alive?.abort();
    [file, keys, kept, alive] = [chosen, new Map(), keptReading(chosen), new AbortController()];
    picker = readingPicker(file, reading, alive.signal, () => kept.write(reading));
    Object.assign(element, { ariaLabel: file.name, fileName: file.name, earlierId: earlier?.id });
    fill(title, file.name);
  }

  function dismiss() {
    alive.abort();
    element.remove();
  }

  function discard() {
    kept.write(null);
    dismiss();
  }

  function setBusy(isBusy, ...status) {
    element.isBusy = body.hidden = actions.hidden = isBusy;
    fill(close, isBusy ? "Cancel" : "Dismiss");
    fill(state, status);
  }

  function showProgress(share) {
    const label = share < 1 ? `Uploading… ${percent(share)}` : "Reading…";
    fill(
      state,
      h("p.hint", { "aria-hidden": share > 0 && share < 1 }, label),
      h("progress", share < 1 ? { value: share } : {}),
    );
  }

  function offer(label) {
    const again = button("button", "Choose the file again", () =>
      chooseFile((chosen) => {
        const isOther = chosen.name !== file.name;
        if (isOther) Object.assign(reading.options, NO_MEANINGS);
        kept.write(null);
        take(chosen);
        kept.write(reading);
        const what = isOther ? "It is another file, so only the columns' parts are kept" : "The picks are kept for it";
        pick(`${what}. Look them over before it is read.`);
      }),
    );
    const reads = earlier
      ? [
          button("button.primary", "Read again, and delete the first", () => send(true)),
          button("button", "Read again, and keep both", () => send()),
        ]
      : button("button.primary", label, () => send());
    fill(actions, label && reads, again);
  }

  function pick(remark) {
    const about = earlier && `Reading it again makes a new dataset. The first reading is ${datasetLabel(earlier)}.`;
    setBusy(
      false,
      [about, remark].filter(Boolean).map((text) => h("p.hint", text)),
    );
    fill(outlet);
    fill(body, picker);
    picker.look();
    offer("Read the file again");
  }

  function refused(error) {
    setBusy(false);
    const advice = error.code === "file_changed" ? " Choose it again." : "";
    fill(outlet, notice("error", inPickerWords(error.message) + advice));
    if (error.status === 422) {
      fill(body, picker);
      picker.look(error);
    }
    const isFinal = error.code === "file_changed" || error.status === 413;
    offer(!isFinal && (error.status === 422 ? "Read the file again" : "Try again"));
  }

  async function send(replaces = false) {
    const [askedAt, fields, { signal }] = [
      performance.now(),
      { ...reading.options },
      (sending = new AbortController()),
    ];
    const request = JSON.stringify(fields);
    if (!keys.has(request)) keys.set(request, randomId());
    let share = 0;
    const options = {
      signal,
      headers: { "Idempotency-Key": keys.get(request) },
      onProgress: (sent) => showProgress((share = sent)),
    };
    signal.onabort = () => {
      setBusy(
        false,
        h("p.hint", share < 1 ? "Cancelled." : "Cancelled, but it was all sent, so it may yet be listed."),
      );
      offer("Try again");
    };
    if (actions.contains(document.activeElement)) close.focus();
    setBusy(true, h("p.hint", "Waiting for the file before it."));
    fill(outlet);
    const sent = turn.then(() => upload("v1/datasets", file, fields, options));
    turn = sent.catch(() => {});
    const dataset = await sent.catch((error) => void (signal.aborted || refused(error)));
    signal.onabort = null;
    if (dataset) await finish(dataset, askedAt, replaces);
  }

  async function finish(dataset, askedAt, replaces) {
    kept.write(null);
    const obstacle = replaces && (await deleteDataset(earlier));
    const link = h("a", { href: datasetLink(dataset.id) }, datasetLabel(dataset));
    setBusy(false, h("p", "Uploaded as ", link, `, with ${holdings(dataset)}.`));
    fill(outlet, obstacle && notice("warning", `The first reading is still there. ${obstacle}`));
    fill(body);
    fill(actions);
    const isShown = onDone({ dataset, file, reading, earlier, isReplaced: replaces && !obstacle, askedAt });
    element.isDone = true;
    if (isShown && !obstacle) dismiss();
  }

  /** Picks from before a reload are shown first, and never sent unseen. Without any, files keep their order. */
  async function start() {
    const old = kept.mayExist() && (await kept.read());
    if (!old) return earlier ? pick() : send();
    Object.assign(reading, old);
    take(file);
    pick("Your earlier picks for this file are back. Look them over before it is read.");
  }

  take(file);
  return Object.assign(element, { start, dismiss });
}
