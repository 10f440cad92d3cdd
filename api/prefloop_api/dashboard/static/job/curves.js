// Which curves suit each kind of job, and what to look for in them.

const GREY = "grey";

const heldOut = (name, label = "Held out", colour = 0) => ({ name: `eval/${name}`, label, colour });
const training = (name, label = "Training", colour = 1) => ({ name: `train/${name}`, label, colour });
const both = (name) => [heldOut(name), training(name)];

const JUDGE = {
  title: "Judge",
  hint: "Never trained on. If it falls while the reward rises, read the replies.",
  lines: [heldOut("judge")],
};
const LENGTH = {
  title: "Reply length",
  hint: "Tokens. A drift to either extreme is a warning sign.",
  lines: both("reply_length"),
};
const KL = {
  title: "KL from the starting model",
  hint: "Nats a reply. It should grow smoothly, then level off.",
  lines: both("kl"),
};

const CHARTS = {
  reward_model: [
    {
      title: "Accuracy",
      hint: "It should climb clear of always picking the longer reply.",
      lines: [...both("accuracy"), { ...heldOut("length_baseline", "Length baseline", GREY), dashed: true }],
    },
    {
      title: "Loss",
      hint: "0.693 is chance. A held-out loss that turns upwards means overfitting.",
      lines: both("loss"),
    },
  ],
  ppo: [
    { title: "Reward", hint: "What the policy is trained to raise.", lines: both("reward") },
    JUDGE,
    KL,
    {
      title: "Win rate",
      hint: "How often a reply beats the starting model's. 50% is no change.",
      lines: [heldOut("win_rate", "By reward"), heldOut("judge_win_rate", "By judge", 2)],
    },
    LENGTH,
    {
      title: "Entropy",
      hint: "It should fall slowly. A collapse means that replies repeat.",
      lines: [training("entropy")],
    },
  ],
  kto: [
    {
      title: "Rewards by class",
      hint: "The two should part, with desirable completions above.",
      lines: [
        training("reward_desirable", "Desirable", 0),
        { ...heldOut("reward_desirable", "held out", 0), dashed: true },
        training("reward_undesirable", "Undesirable", 3),
        { ...heldOut("reward_undesirable", "held out", 3), dashed: true },
      ],
    },
    { title: "Loss", hint: "A held-out loss that turns upwards means overfitting.", lines: both("loss") },
    { title: "AUC", hint: "The chance that a desirable completion outscores an undesirable one.", lines: both("auc") },
    { ...JUDGE, hint: "The score of sampled replies. It is never trained on." },
    KL,
  ],
  evaluate: [],
};

/** Each chart is `{title, hint, lines}`. A chart none of whose curves exist is not shown. */
export const chartsFor = (kind) => CHARTS[kind];

/** A chart for each metric that `chartsFor` leaves out. */
export function otherCharts(kind, names) {
  const drawn = new Set(CHARTS[kind].flatMap(({ lines }) => lines.map(({ name }) => name)));
  const others = names.filter((name) => !drawn.has(name) && !/_(low|high)$/.test(name));
  const metrics = new Set(others.map((name) => name.slice(name.indexOf("/") + 1)));
  return [...metrics].sort().map((name) => ({ title: name, lines: both(name) }));
}

/** The lines that have points, with their intervals. `curves` maps names to the API's series. */
export function seriesOf(lines, curves) {
  return lines
    .filter(({ name }) => curves.has(name))
    .map((line) => {
      const [{ steps, values }, low, high] = ["", "_low", "_high"].map((ending) => curves.get(line.name + ending));
      const hasBand = [low, high].every((edge) => edge?.values.length === values.length);
      return { ...line, steps, values, band: hasBand ? { low: low.values, high: high.values } : null };
    });
}
