// Choosing or dropping files, and the list of those that are under way. The list outlasts the page that shows it.

import { h } from "../dom.js";
import { chooseFile, uploadEntry } from "../uploading/entry.js";

const list = h("ul.uploads.stack", { "aria-label": "Uploads" });
// By dataset, since the server keeps a file's rows and not the file.
const uploaded = new Map();
let page;

const entries = () => [...list.children];
export const filesUnderWay = () => entries().flatMap((entry) => (entry.isBusy ? entry.fileName : []));

function add(source) {
  const entry = uploadEntry(source, ({ file, reading, ...news }) => {
    uploaded.set(news.dataset.id, { file, reading });
    const isAlone = entries().every((other) => other === entry);
    return !page.signal.aborted && page.onUploaded({ ...news, isAlone });
  });
  list.append(entry);
  return entry;
}

function sendAll(files) {
  const names = files.map(({ name }) => name);
  for (const old of entries()) if (old.isDone || (!old.isBusy && names.includes(old.fileName))) old.dismiss();
  for (const file of files) add({ file }).start();
}

/**
 * `onUploaded` gets `{dataset, earlier, isReplaced, isAlone, askedAt}` while the page is open, and answers whether it
 * has shown the dataset. Otherwise the list links to it.
 */
export function uploadList(signal, onUploaded) {
  if (signal.aborted) return null;
  page = { signal, onUploaded };
  return list;
}

export function dropzone() {
  const onchange = () => {
    sendAll([...input.files]);
    input.value = ""; // or choosing the same file, once mended, would do nothing
  };
  const hovering = (isOver) => (event) => {
    event.preventDefault();
    zone.classList.toggle("over", isOver);
  };
  const ondrop = (event) => {
    hovering(false)(event);
    sendAll([...event.dataTransfer.files]);
  };
  const input = h("input.unseen", { type: "file", multiple: true, onchange });
  const zone = h(
    "label.dropzone",
    { ondragover: hovering(true), ondragleave: hovering(false), ondrop },
    input,
    h("strong", "Drop files here, or choose them"),
    h(
      "span.hint",
      "JSONL, JSON, CSV, TSV, Parquet, Excel or text. Each becomes a dataset, and its shape is recognised.",
    ),
  );
  return zone;
}

/** Opens the picker on the file that a dataset was read from. Null for one that came from no file. */
export function rereading(dataset) {
  if (dataset.origin.format === "feedback") return null;
  const held = uploaded.get(dataset.id);
  const opened = () => entries().find((entry) => entry.earlierId === dataset.id && !entry.isDone);
  const show = (entry) => entry.focus({ preventScroll: true }) ?? entry.scrollIntoView();
  const open = (file, reading) => {
    const entry = add({ file, reading: structuredClone(reading), earlier: dataset });
    entry.start();
    show(entry);
  };
  const onclick = () => (opened() ? show(opened()) : held ? open(held.file, held.reading) : chooseFile(open));
  const hint = held
    ? "Not read as you meant?"
    : "Not read as you meant? Only its rows are kept, so choose the file again.";
  return h(".actions", h("button", { onclick }, "Pick columns and options…"), h("span.hint", hint));
}

addEventListener("beforeunload", (event) => filesUnderWay().length && event.preventDefault());
