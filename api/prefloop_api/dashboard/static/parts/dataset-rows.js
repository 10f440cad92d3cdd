// The rows that a dataset holds, with their tools, tool calls and reasoning.

import { get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { words } from "../format.js";
import { attempt, quoted, table } from "./basics.js";
import { asJson, foldedJson, toolList, turns } from "./messages.js";

function question({ prompt, tools, chat_template_kwargs: options }) {
  return [turns(prompt), tools && toolList(tools), options && foldedJson("Template options", options)];
}

function otherColumns({ meta = {} }) {
  const value = ([name, each]) => h("div", h("p.hint", name), quoted(asJson(each)));
  return h(".other-columns", Object.entries(meta).map(value));
}

function rowColumns({ kind, origin }, rows) {
  const text = (title, cell) => ({
    title,
    style: ".text",
    cell: (row) => [h("p.hint.narrow-title", title), cell(row)],
  });
  const reply = (part) => text(words(part), (row) => turns(row[part]));
  const label = {
    title: "Label",
    cell: (row) => h(`span.tag.${row.label ? "good" : "bad"}`, row.label ? "Up" : "Down"),
  };
  // Beside bare prompts lie the good replies that SFT learns, and the answers that rewards check.
  const others = rows.some(({ meta }) => meta) ? [text("Other columns", otherColumns)] : [];
  const parts = { pairs: [reply("chosen"), reply("rejected")], labels: [reply("completion"), label], prompts: others };
  const place = words(origin.position);
  const line = { title: place, style: ".hint", cell: (row) => [h("span.narrow-title", `${place} `), row.line] };
  return [line, text("Prompt", question), ...parts[kind]];
}

export async function datasetRows(dataset, limit) {
  const [element, outlet, rows] = [h(".stack.dataset-rows"), h("div"), []];
  async function load() {
    const page = await get(path`v1/datasets/${dataset.id}/rows`, { after: rows.length, limit });
    rows.push(...page.data);
    const more = h("button", { type: "button", onclick: () => attempt(more, outlet, load) }, "Show more rows");
    fill(element, table(rowColumns(dataset, rows), rows), outlet, page.has_more && h(".actions", more));
  }
  await load();
  return element;
}
