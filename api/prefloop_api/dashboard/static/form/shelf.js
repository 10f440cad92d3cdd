// Drafts that gave way to another. Each stays until it is brought back or discarded.

import { randomId } from "../api.js";
import { fill, h } from "../dom.js";
import { draftStore } from "../drafts.js";
import { ago } from "../format.js";
import { KINDS } from "../kinds.js";
import { ask } from "../parts/basics.js";

function titleOf({ draft: { kind, name }, remark }) {
  return [KINDS[kind]?.title ?? "Draft", typeof name === "string" && name, remark].filter(Boolean).join(" · ");
}

/** An element with `add(state, remark)`. `onRestore` gets that state back. */
export function draftShelf(onRestore) {
  const store = draftStore("new job, set aside");
  const element = h("div", { "aria-live": "polite" });
  let items = store.read() ?? [];

  function row(item) {
    const drop = () => keep(items.filter((other) => other !== item));
    const restore = () => {
      drop();
      onRestore(item);
    };
    const discard = () =>
      ask({
        title: "Discard this draft?",
        body: h("pre.code.discarded", item.text),
        confirm: "Discard it",
        destroys: true,
        action: async () => drop(),
      });
    const title = titleOf(item);
    return h(
      "li",
      h("span", title, h("span.hint", ` · ${ago(item.at)}`)),
      h(
        ".actions",
        h("button", { "aria-label": `Bring back ${title}`, onclick: restore }, "Bring back"),
        h("button.quiet", { "aria-label": `Discard ${title}`, "data-key": item.id, onclick: discard }, "Discard"),
      ),
    );
  }

  function keep(next) {
    items = next;
    const hint = store.write(items) ? "Nothing that you typed is lost." : "They are too large to outlast this page.";
    const head = h("p", h("strong", "Drafts set aside"), " ", h("span.hint", hint));
    fill(element, items.length > 0 && h("section.shelf", head, h("ul", items.map(row))));
  }

  keep(items);
  element.add = (state, remark) => {
    const others = items.filter(({ text }) => text !== state.text);
    keep([{ ...structuredClone(state), remark, id: randomId(), at: Date.now() }, ...others]);
  };
  return element;
}
