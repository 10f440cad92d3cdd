// Choosing or dropping a file, and sending it.

import { fill, h } from "../dom.js";
import { upload } from "../upload.js";
import { attempt, select } from "./basics.js";

// What a refusal may ask for, with an example of each.
const TEXT_OPTIONS = {
  columns: "chosen=good,rejected=bad or winner=a+b+c",
  desirable: "4,5",
  undesirable: "1,2",
  winner_values: "0,1",
  languages: "en,de",
  format: "csv",
  sheet: "Sheet1",
  encoding: "utf-8",
  delimiter: "tab",
};
const CHOICES = {
  header: ["true", "false"],
  lists: ["", "user_turns", "alternating", "rivals", "text"],
  unknown_labels: ["error", "skip"],
  bad_rows: ["skip", "error"],
  duplicates: ["keep", "drop"],
};

function readingOptions() {
  const field = (name, control) => h("label.field", h("span.field-name", name), control);
  return h(
    ".field-grid",
    Object.entries(TEXT_OPTIONS).map(([name, example]) =>
      field(name, h("input", { name, placeholder: `e.g. ${example}` })),
    ),
    Object.entries(CHOICES).map(([name, values]) =>
      field(
        name,
        select(
          { name },
          values.map((each) => [each, each || "detect"]),
        ),
      ),
    ),
  );
}

export function uploader(onUploaded) {
  const [status, outlet] = [h("div", { role: "status" }), h("div")];
  const input = h("input.unseen", { type: "file", onchange: () => send(input.files[0]) });
  const again = h("button", { hidden: true }, "Read the file again");
  const options = h("details", h("summary", "Reading options"), h(".stack", readingOptions(), h(".actions", again)));
  const zone = h(
    "label.dropzone",
    { ondragover: hovering(true), ondragleave: hovering(false), ondrop },
    input,
    h("strong", "Drop a file here, or choose one"),
    h("span.hint", "JSONL, JSON, CSV, TSV, Parquet, Excel or text. Its shape is recognised."),
  );
  const form = h("form.stack", { onsubmit, oninput }, zone, status, outlet, options);
  const edited = new Set(); // since the last upload
  let chosen;

  function oninput(event) {
    edited.add(event.target);
  }

  // What settled one file could misread the next without a word.
  function forgetEarlierOptions() {
    for (const control of options.querySelectorAll("input, select")) {
      if (!edited.has(control)) control.value = CHOICES[control.name]?.[0] ?? "";
    }
  }

  function hovering(isOver) {
    return (event) => {
      event.preventDefault();
      zone.classList.toggle("over", isOver);
    };
  }

  function ondrop(event) {
    hovering(false)(event);
    send(event.dataTransfer.files[0]);
  }

  function onsubmit(event) {
    event.preventDefault();
    send(chosen);
  }

  function showProgress(share) {
    const label = `${share < 1 ? "Uploading" : "Reading"} ${chosen.name}…`;
    fill(status, h("p.hint", label), h("progress", share < 1 ? { value: share } : {}));
  }

  async function send(file) {
    if (!file) return;
    if (chosen && chosen.name !== file.name) forgetEarlierOptions();
    edited.clear();
    await attempt(zone, outlet, async () => {
      chosen = file;
      const body = new FormData(form);
      body.set("file", file);
      showProgress(0);
      await onUploaded(await upload("v1/datasets", body, showProgress).finally(() => fill(status)));
    });
    input.value = ""; // or choosing the same file, once mended, would do nothing
    again.hidden = false;
    if (outlet.hasChildNodes()) options.open = true;
  }

  return form;
}
