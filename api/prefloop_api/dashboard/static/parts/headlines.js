// The few figures that say how a job or a model did.

import { metric, percent } from "../format.js";
import { stat } from "./basics.js";

// The most telling first. A job or a model shows those that it has.
const FIGURES = {
  accuracy: "Accuracy",
  length_baseline: "Length baseline",
  ece: "Calibration error",
  judge_win_rate: "Judge win rate",
  win_rate: "Reward win rate",
  reward: "Reward",
  judge: "Judge",
  auc: "AUC",
  reward_margin: "Reward margin",
  kl: "KL",
  loss: "Loss",
  reply_length: "Reply length",
};
const REMARKS = {
  length_baseline: "always picking the longer reply",
  ece: "0 is perfect",
  judge_win_rate: "against the starting model",
  win_rate: "against the starting model",
  kl: "nats a reply from the start",
};

const known = (metrics) => Object.keys(FIGURES).filter((name) => name in metrics);

function remark(name, metrics) {
  const [low, high, start] = [`${name}_low`, `${name}_high`, `start_${name}`].map((each) => metrics[each]);
  if (low != null && high != null) return `95% interval ${percent(low)} to ${percent(high)}`;
  return REMARKS[name] ?? (start == null ? null : `from ${metric(name, start)} at the start`);
}

export function headlineStats(metrics) {
  const tile = (name) => stat(FIGURES[name], metric(name, metrics[name]), remark(name, metrics));
  return known(metrics).slice(0, 4).map(tile);
}

/** One figure in words, such as "Accuracy 71.2%". */
export function headline(metrics) {
  const [name] = known(metrics);
  return name ? `${FIGURES[name]} ${metric(name, metrics[name])}` : null;
}
