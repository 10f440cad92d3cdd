// Checking and submitting a draft. What is said of one wording is never shown for another.

import { PATIENT, post } from "../api.js";
import { fill, h } from "../dom.js";
import { jobLink } from "../links.js";
import { attempt, notice } from "../parts/basics.js";
import { filesUnderWay } from "../parts/uploader.js";
import { dryRunResult, memoryTag } from "./preview.js";

/** An element with `outdate()`, for when the draft has changed. */
export function sendingPanel(editor, marks, signal) {
  const [outlet, memory] = [h("div", { "aria-live": "polite" }), h("span")];
  const check = h("button", { onclick: () => send(check, dryRun) }, "Check");
  const submit = h("button.primary", { onclick: () => send(submit, queue) }, "Submit");
  let checking;

  async function dryRun({ text }) {
    fill(outlet, h("p.hint", "Checking. The first check of a model fetches its tokenizer."));
    const own = (checking = new AbortController());
    try {
      const result = await post("v1/jobs?dry_run=true", text, { ...PATIENT, signal: own.signal });
      own.signal.throwIfAborted();
      fill(outlet, dryRunResult(result));
      fill(memory, result.estimate && memoryTag(result.estimate));
    } catch (error) {
      if (!own.signal.aborted) throw error;
    } finally {
      checking = null;
    }
  }

  async function queue({ text, key }) {
    const job = await post("v1/jobs", text, { ...PATIENT, headers: { "Idempotency-Key": key } });
    if (editor.state.key === key) editor.forget();
    if (!signal.aborted) location.assign(jobLink(job.id));
  }

  function obstacle() {
    const [file] = filesUnderWay();
    if (file) return `${file} is still on its way. Wait for it, or cancel it.`;
    return !editor.state.isRead && "Mend the YAML first.";
  }

  function send(button, action) {
    attempt(button, outlet, async () => {
      await editor.read();
      if (obstacle()) return fill(outlet, notice("warning", obstacle()));
      const sent = { ...editor.state };
      marks.drop();
      fill(memory);
      await action(sent).catch((error) => {
        if (error.status !== 422) throw error;
        if (editor.state.key !== sent.key)
          return fill(outlet, notice("error", `Before your last edit: ${error.message}`));
        fill(outlet, notice("error", marks.show(error, sent.draft) || "Mend the marked fields, and try again."));
      });
    });
  }

  function outdate() {
    fill(memory);
    if (checking) fill(outlet, notice("info", "The spec changed while it was being checked. Press Check again."));
    else if (!outlet.querySelector(":scope > .notice.info")) fill(outlet);
    checking?.abort();
  }

  return Object.assign(h(".stack", h(".actions", submit, check, memory), outlet), { outdate });
}
