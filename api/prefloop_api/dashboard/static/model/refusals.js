// The registry's refusals name commands and fields. Here they name this page's controls.

const REWORDINGS = [
  [/^(version|alias|repo|reason): /, ""],
  [/ with `prefloop models unalias[^`]*`/, ""],
  [/Choose a version with `prefloop[^`]*`\./, "Promote a version instead."],
  [/ `prefloop models alias[^`]*` makes it.*/, ""],
  [/set `private: \w+` \(in a command[^)]*\)/, "change “Private” below"],
];

export const inPageWords = (message) =>
  REWORDINGS.reduce((text, [theirs, ours]) => text.replace(theirs, ours), message);

export function reworded(error) {
  throw Object.assign(error, { message: inPageWords(error.message) });
}
