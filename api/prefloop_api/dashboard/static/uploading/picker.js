// Saying how one file is to be read: each column's part, what its verdicts mean, and the other options.

import { get } from "../api.js";
import { fill, h, sentence } from "../dom.js";
import { notice, select } from "../parts/basics.js";
import { upload } from "../upload.js";
import { columnTable, columnsOf, columnsOption } from "./columns.js";
import { labelValues, winnerValues } from "./verdicts.js";
import { inPickerWords } from "./words.js";

const HEAD_BYTES = 2 ** 24;
const ABOUT_THE_FILE = ["format", "encoding", "delimiter", "sheet", "header", "lists"];
const ABOUT_A_PART = { label: ["desirable", "undesirable"], winner: ["winner_values"] };

/** What one file's or one sheet's values mean says nothing about another's. */
export const NO_MEANINGS = { desirable: "", undesirable: "", winner_values: "", unknown_labels: "" };

/** A large file's start will do, unless it is of a format that can only be read whole. */
async function previewOf(file, options, signal) {
  const fields = Object.fromEntries(Object.entries(options).filter(([name]) => ABOUT_THE_FILE.includes(name)));
  const send = (some) => upload("dashboard/previews", some, fields, { signal });
  if (file.size <= HEAD_BYTES) return send(file);
  return send(new File([file.slice(0, HEAD_BYTES)], file.name)).catch((error) =>
    error.status === 422 ? send(file) : Promise.reject(error),
  );
}

function optionField([name, schema], value = "", change) {
  const values = schema.type === "boolean" ? [true, false] : (schema.anyOf?.[0] ?? schema).enum;
  const onchange = ({ target }) => change({ [name]: target.value });
  const attributes = { name, "aria-label": name, onchange };
  const others = values?.filter((each) => each !== schema.default).map((each) => [each, String(each)]);
  const control = values
    ? select({ ...attributes, value }, [["", String(schema.default ?? "Detect")], ...others])
    : h("input", { ...attributes, value, autocomplete: "off", spellcheck: "false" });
  const hint = h("p.hint", sentence(inPickerWords(schema.description)));
  return h("label.field", h("span.field-name", name), control, hint);
}

/**
 * Edits `reading` in place: the upload's `options`, and the `picks` that gave `columns`, if any were made.
 * `onChange` hears of each edit. Gives an element with `look(refusal)`, which fetches the preview.
 */
export function readingPicker(file, reading, signal, onChange) {
  const [rows, verdicts, options] = [h(".stack"), h(".stack"), h(".field-grid")];
  const isSet = ABOUT_THE_FILE.some((name) => reading.options[name]);
  const more = h("details", { open: isSet }, h("summary", "Reading options"), options);
  const element = h(".stack", rows, verdicts, more);
  let choices, preview, looking;
  const picks = () => reading.picks ?? Object.entries(preview?.parts ?? {});
  const columnsFor = (part) => preview?.columns.filter(({ name }) => columnsOf(picks(), part).includes(name)) ?? [];

  function set(changes) {
    Object.assign(reading.options, changes);
    for (const [name, value] of Object.entries(changes)) options.querySelector(`[name=${name}]`).value = value;
    onChange();
  }

  function change(changes) {
    set("sheet" in changes ? { ...NO_MEANINGS, ...changes } : changes);
    if (ABOUT_THE_FILE.some((name) => name in changes)) look();
    else showVerdicts();
  }

  function showVerdicts() {
    const [[label], winners] = [columnsFor("label"), columnsFor("winner")];
    fill(
      verdicts,
      label?.values?.length > 0 && labelValues(label, preview.records, reading.options, change),
      winners.some(({ values }) => values?.length) && winnerValues(winners, reading.options, change),
    );
  }

  function onPick(next) {
    // What one column's values mean says nothing about another's.
    const moved = Object.keys(ABOUT_A_PART).filter(
      (part) => columnsOf(picks(), part).length && columnsOf(picks(), part)[0] !== columnsOf(next, part)[0],
    );
    reading.picks = next;
    reading.options.columns = columnsOption(next, choices.parts, preview.parts);
    change(Object.fromEntries(moved.flatMap((part) => ABOUT_A_PART[part].map((name) => [name, ""]))));
  }

  async function readChoices() {
    const read = await get("dashboard/reading");
    const field = (option) => optionField(option, reading.options[option[0]], change);
    if (!choices) fill(options, Object.entries(read.options).map(field));
    choices = read;
  }

  async function look(refusal) {
    looking?.abort();
    const { signal: own } = (looking = new AbortController());
    preview = null;
    fill(rows, h("p.hint", "Reading its first rows…"), h("progress"));
    fill(verdicts);
    try {
      const looked = previewOf(file, reading.options, AbortSignal.any([signal, own]));
      const [found] = await Promise.all([looked, choices ?? readChoices()]);
      if (own.aborted) return;
      preview = found;
    } catch (error) {
      if (own.aborted || signal.aborted) return;
      const again = error.status !== 422 && h(".actions", h("button", { onclick: () => look() }, "Show its rows"));
      fill(rows, error.message !== refusal?.message && notice("warning", inPickerWords(error.message)), again);
      more.open = true;
      return;
    }
    const kept = reading.picks?.filter(([, picked]) => preview.columns.some(({ name }) => name === picked));
    const isLost = kept?.length !== reading.picks?.length;
    if (isLost) {
      [reading.picks, reading.options.columns] = [null, ""];
      set(NO_MEANINGS);
    }
    fill(
      rows,
      isLost && notice("info", "The file has other columns now, so pick their parts again."),
      columnTable(preview, choices.parts, picks(), onPick),
    );
    showVerdicts();
    point(refusal);
  }

  /** Opens the options where the refusal is about one that has no list of its own on show. */
  function point(refusal) {
    const hasList = verdicts.hasChildNodes() && !ABOUT_THE_FILE.includes(refusal?.param);
    if (choices?.options[refusal?.param] && !hasList) more.open = true;
  }

  return Object.assign(element, { look: (refusal) => (preview ? point(refusal) : look(refusal)) });
}
