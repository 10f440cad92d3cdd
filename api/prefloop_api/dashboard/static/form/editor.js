// One draft as a form and as YAML. The YAML is what is submitted, and the form changes it only once it is read.

import { post, randomId } from "../api.js";
import { fill, h, sentence } from "../dom.js";
import { draftStore } from "../drafts.js";
import { toYaml } from "../yaml.js";
import { spellOutMix } from "./data.js";
import { setValue, valueAt } from "./draft.js";
import { draftShelf } from "./shelf.js";

const PAUSE_MILLISECONDS = 200;
const COMMENT = /(^|\s)#/;

/**
 * The page's `draw()` draws the form anew, `onChange()` hears of each change of the text, and `lock(isLocked)` of
 * whether the YAML has a slip. The form edits through `change`, `restructure` and `splice`.
 */
export function specEditor({ signal, marks, draw, onChange, lock }) {
  const store = draftStore("new job");
  const shelf = draftShelf(({ text, draft, isRead }) => replace({ text, draft, isRead, isEdited: true }));
  const attributes = { "aria-label": "Spec as YAML", "aria-describedby": "slip", spellcheck: "false", rows: 16 };
  const area = h("textarea.code.yaml", { ...attributes, oninput: typed });
  const [slip, unsaved] = [h(".stack", { id: "slip", role: "status" }), h("p.hint")];
  // `draft` is `text` as it was last read, and `isRead` says that the text has not changed since. There is one `key`
  // for each wording, so that pressing Submit again after a lost answer makes no second job.
  let state = store.read();
  let reading, timer;

  function save() {
    if (signal.aborted) return; // the next page may have saved a newer one
    fill(unsaved, !store.write(state) && "This draft is too large for the browser to keep. A reload would lose it.");
  }

  function setText(text, changes) {
    Object.assign(state, { text, key: randomId() }, changes);
    if (area.value !== text) area.value = text;
    save();
    onChange();
  }

  function show() {
    draw();
    marks.update(state.draft, true);
  }

  function showSlip(error) {
    const again = error?.status !== 422 && h("button", { onclick: read }, "Try again");
    const undo = () => replace({ text: toYaml(state.draft), draft: state.draft, isRead: true, isEdited: true });
    const actions = h(".actions", again, h("button", { onclick: undo }, "Go back to what the form shows"));
    fill(slip, error && [h("p.notice.error", sentence(error.message)), actions]);
    area.ariaInvalid = error ? "true" : null;
    lock(Boolean(error));
  }

  function typed() {
    setText(area.value, { isRead: false, isEdited: true });
    clearTimeout(timer);
    timer = setTimeout(read, PAUSE_MILLISECONDS);
  }

  /** Ends once the newest text has been read, or found unreadable. */
  function read() {
    const { text, isRead } = state;
    if (isRead) return Promise.resolve();
    const settle = (draft, error) => {
      if (reading?.text === text) reading = null;
      if (state.text !== text || state.isRead) return read();
      if (draft) Object.assign(state, { draft: spellOutMix(draft), isRead: true });
      save();
      showSlip(error);
      show();
    };
    if (reading?.text !== text) {
      reading = { text, done: post("dashboard/specs", text).then(settle, (error) => settle(null, error)) };
    }
    return reading.done;
  }

  function edit(apply, { redraws = false, isEdit = true }) {
    if (!state.isRead) return void read().then(() => state.isRead && edit(apply, { redraws: true, isEdit }));
    if (COMMENT.test(state.text) && state.text !== toYaml(state.draft)) shelf.add(state, "with its comments");
    apply(state.draft);
    setText(toYaml(state.draft), { isEdited: state.isEdited || isEdit });
    if (redraws) show();
    else marks.update(state.draft, false);
  }

  function replace(next) {
    if (state?.isEdited) shelf.add(state, !state.isRead && "as typed");
    state = next;
    marks.drop();
    showSlip(null);
    setText(next.text);
    draw({ isNew: true });
    read();
  }

  /** `value` may be a function of the field's old value. */
  const setting = (field, value) => (draft) =>
    setValue(draft, field, typeof value === "function" ? value(valueAt(draft, field)) : value);

  return {
    element: h(".stack", area, slip, unsaved),
    shelf,
    read,
    redraw: show,
    get state() {
      return state;
    },
    /** `notes` are kept in the state, for the page. */
    start: (draft, notes) => replace({ text: toYaml(draft), draft: spellOutMix(draft), isRead: true, ...notes }),
    /** Shows the draft that this tab already has. */
    resume() {
      area.value = state.text;
      draw({ isNew: true });
      read();
    },
    forget: () => signal.aborted || store.clear(),
    change: (field, value) => edit(setting(field, value), {}),
    restructure(field, value, { isEdit } = {}) {
      marks.drop(field);
      edit(setting(field, value), { redraws: true, isEdit });
    },
    splice(field, start, removed, ...added) {
      const spliced = (old) => {
        marks.splice(field, start, removed, added.length);
        return [old ?? []].flat().toSpliced(start, removed, ...added);
      };
      edit(setting(field, spliced), { redraws: true });
    },
  };
}
