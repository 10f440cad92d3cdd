// A spec as a form and as YAML, kept in step, with the buttons that check and submit it.

import { PATIENT, post, randomId } from "../api.js";
import { fill, h } from "../dom.js";
import { jobLink } from "../links.js";
import { attempt, card, notice } from "../parts/basics.js";
import { toYaml } from "../yaml.js";
import { specFields } from "./fields.js";
import { dryRunResult } from "./preview.js";
import { clearProblems, fieldElement, showProblems } from "./problems.js";

/** Gives `{fields, panel, draft, load(draft)}`. `onLoad` hears of each new draft, such as one typed as YAML. */
export function specEditor(schema, known, onLoad) {
  const outlet = h("div", { "aria-live": "polite" });
  const text = h("textarea.code.yaml", {
    "aria-label": "Spec as YAML",
    spellcheck: "false",
    rows: 16,
    oninput: changed,
    onchange: readText,
  });
  const fields = specFields(schema, known, (field) => {
    clearProblems(fieldElement(fields, field) ?? fields);
    text.value = toYaml(editor.draft);
    changed();
  });
  const check = h("button", { onclick: () => send(check, dryRun) }, "Check");
  const submit = h("button.primary", { onclick: () => send(submit, queue) }, "Submit");
  const panel = card(
    "Spec",
    "Edit it here or in the form, or paste your own.",
    h(".stack", text, h(".actions", submit, check), outlet),
  );
  const editor = { fields, panel, draft: null, load };
  // One key for each wording of the spec, so that pressing Submit again after a lost answer makes no second job.
  let key;
  let reading = Promise.resolve();

  function changed() {
    key = randomId();
    fill(outlet);
  }

  function adopt(draft) {
    editor.draft = draft;
    fields.show(draft);
    onLoad(draft);
  }

  function load(draft) {
    text.value = toYaml(draft);
    changed();
    adopt(draft);
  }

  function readText() {
    const typed = text.value;
    reading = post("dashboard/specs", typed).then(
      (draft) => text.value === typed && adopt(draft),
      (error) => fill(outlet, notice("error", error.message)),
    );
  }

  async function dryRun() {
    fill(outlet, h("p.hint", "Checking. The first check of a model fetches its tokenizer."));
    fill(outlet, dryRunResult(await post("v1/jobs?dry_run=true", text.value, PATIENT)));
  }

  async function queue() {
    location.assign(jobLink((await post("v1/jobs", text.value, { headers: { "Idempotency-Key": key } })).id));
  }

  function send(button, action) {
    attempt(button, outlet, async () => {
      await reading;
      clearProblems(fields);
      await action().catch((error) => {
        if (error.status !== 422) throw error;
        fill(outlet, notice("error", showProblems(fields, error) || "Mend the marked fields, and try again."));
      });
    });
  }

  return editor;
}
