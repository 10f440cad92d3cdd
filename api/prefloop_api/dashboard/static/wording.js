// The server's messages name commands and routes. Here they name the dashboard's controls.

/** Pairs of a pattern and what takes its place, in order. */
export const REWORDINGS = [
  [/ ?See (`prefloop \w+ list`|GET \/v1\/\S+)\.(?= |$)/g, ""],
  [/`prefloop jobs publish --step` publishes/g, "The Checkpoints tab publishes"],
  [/ with `prefloop jobs publish --step`/g, " on the Checkpoints tab"],
  [/`prefloop jobs resume`/g, "Resume"],
  [/with `prefloop jobs resume \S+ --from-step 0`/g, "with Resume"],
  [/`prefloop jobs resume \S+ --from-step 0`/g, "Resume, from the start,"],
  [/`prefloop jobs resume \S+ --from-step (\d+)`/g, "Resume, from step $1,"],
  [/with `--from-step`/g, "from the start"],
  [/`prefloop jobs cancel`/g, "Cancel"],
  [/`prefloop models alias[^`]*` (makes|moves)/g, "“Promote” on the model's page $1"],
  [/Choose a version with `prefloop models alias[^`]*`\./g, "Promote a version instead."],
  [/ with `prefloop models unalias[^`]*`/g, ""],
  [/set `private: \w+` \(in a command[^)]*\)/g, "change “Private” on the model's Hub tab"],
];

export const reworded = (text, rewordings) => rewordings.reduce((words, [from, to]) => words.replace(from, to), text);

/** An `ApiError` is in these words already. */
export const inPageWords = (text) => reworded(text, REWORDINGS);
