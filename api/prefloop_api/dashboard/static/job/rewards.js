// A job's rewards and its judge: what each is, how it is doing, and a chart for each of several.

import { h, sentence } from "../dom.js";
import { number, percent } from "../format.js";
import { card, table } from "../parts/basics.js";
import { withNames } from "../parts/names.js";

const code = (text) => h("code", text);

function rule({ rule, column, pattern, target_length: target, match, schema }) {
  const texts = {
    length: `Closeness to ${target} words`,
    regex: ["1 where the reply matches ", code(pattern)],
    match: [`1 where the reply ${match === "contains" ? "holds" : "is"} the column `, code(column)],
    math: ["1 where the final answer equals the column ", code(column)],
    json: `1 where the reply is JSON${schema ? " that meets the schema" : ""}`,
  };
  return texts[rule] ?? sentence(`The rule \`${rule}\``);
}

/** `pinned` is the version that the job uses, where the spec gives a bare name or an alias. */
function source(reward, pinned) {
  const { model, llm, url, label, python, trl } = reward;
  const name = url ? [model ?? llm, " at ", code(url)] : withNames(pinned ?? model ?? llm ?? "");
  if (reward.rule) return rule(reward);
  if (python) return ["The Python function ", code(python.function)];
  if (trl) return ["TRL's ", code(trl)];
  return llm ? ["A grade from the LLM ", name] : ["The score of ", name, label && [", for ", code(label)]];
}

function description({ reward, field }, pins) {
  const remarks = [reward.normalize && "normalised", reward.reads === "reasoning" && "reads the reasoning"];
  return [
    source(reward, pins[`${field}.model`] ?? pins[`${field}.llm`]),
    remarks.filter(Boolean).map((remark) => `; ${remark}`),
    reward.rubric && h("p.hint.note", `Rubric: ${reward.rubric}`),
  ];
}

/** The last values of the curves that `rewardsCard` reads. */
export function rewardValues(curves) {
  const own = [...curves.values()].filter(({ name }) => /^(train\/reward\/|eval\/judge(_missing_share)?$)/.test(name));
  return Object.fromEntries(own.map(({ name, values }) => [name, values.at(-1)]));
}

export function rewardsCard({ spec: { rewards = [], judge, combine }, pins, last }) {
  const rows = rewards.map((reward, place) => {
    const curve = `train/reward/${reward.name}`;
    return { reward, field: `rewards.${place}`, mean: last[curve], missing: last[`${curve}/missing_share`] };
  });
  if (judge)
    rows.push({ reward: judge, field: "judge", mean: last["eval/judge"], missing: last["eval/judge_missing_share"] });
  if (!rows.length) return null;
  const name = (row) => [
    rewards.length > 0 && h("strong", row.field === "judge" ? "Judge" : row.reward.name),
    h("div", description(row, pins)),
  ];
  const weight = ({ field, reward }) => (field === "judge" ? "–" : String(reward.weight));
  const columns = [
    { title: "Source of scores", cell: name },
    rewards.length > 0 && { title: "Weight", style: ".number", cell: weight },
    { title: "Last mean", style: ".number", cell: ({ mean }) => number(mean) },
    {
      title: "No score",
      style: ".number",
      cell: ({ mean, missing }) => (mean == null && !missing ? "–" : percent(missing ?? 0)),
    },
  ];
  const hints = [
    rewards.length > 1 && `The policy learns from the ${combine === "min" ? "lowest" : "sum"} of the weighted scores.`,
    judge && "The judge scores held-out replies only.",
  ];
  const title = rewards.length ? "Rewards" : "Judge";
  return card(title, hints.filter(Boolean).join(" "), table(columns.filter(Boolean), rows));
}

/** A single reward's curve is the total's, which the table of kinds has. */
export function rewardCharts({ rewards = [] }) {
  return (rewards.length > 1 ? rewards : []).map(({ name, weight }) => ({
    title: `Reward: ${name}`,
    hint: weight ? `Its mean score, before its weight of ${weight}.` : "Its mean score. At weight 0 it is only logged.",
    lines: [
      { name: `eval/reward/${name}`, label: "Held out", colour: 0 },
      { name: `train/reward/${name}`, label: "Training", colour: 1 },
      { name: `train/reward/${name}/std`, label: "Spread", colour: "grey", dashed: true },
    ],
  }));
}
