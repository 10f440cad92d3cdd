// The intake's advice is written for those who type `columns` and flags. Here each of those is a list to pick from.

import { reworded } from "../wording.js";

const PART = "[a-z_]+=";
const UNTIL_END = String.raw`.*?(?=, (?:or|and) |\.(?: |$)|$)`;

function asPicks(typed) {
  const picks = typed.split(new RegExp(`,(?=${PART})`)).map((pick) => pick.split(/=(.*)/s));
  return picks.map(([part, name]) => (name ? `pick \`${part}\` for '${name}'` : `give \`${part}\` to no column`));
}

export const REWORDINGS = [
  [
    /Say which is which with the option `columns`: .* prompts alone\./,
    "Pick each column's part: `chosen` and `rejected` for pairs, `completion` and `label` for thumbs, `reply_a`, " +
      "`reply_b` and `winner` for a vote, `replies` for a ranked list, or `prompt` alone.",
  ],
  [/Say which values are good and .* 1,2\./, "Say below which values are up and which are down."],
  [/Use true\/false, .*`unknown_labels=skip`\./, "Say below what it means, or leave such rows out."],
  [/Set the option `winner_values` to the value for .* `1,2,0`\./, "Say below which value means what."],
  [/Name it with the option `columns`, like .*?\.(?= |$)/, "Pick that part for its column."],
  [/ \(--no-header\) and name the columns by number, from 1| `prompt=1,completion=2`/g, ""],
  [/, like chosen=a,rejected=b or .* map completion=a\./, "."],
  [/ In a table, prompt=.*? reaches into a cell's JSON\./, " It may be a field inside a column."],
  [/(If they are best first), set it to scores=/, "$1, pick `replies` for their column, and no scores."],
  [/, or to ranks=… if/, ", or `ranks` if"],
  [/(To use its size too), set `columns` to margin=(.*)\./, "$1, pick `winner and margin` for '$2'."],
  [/set `columns` to `prompt=`/, "give `prompt` to no column"],
  [
    new RegExp(
      `(?:set \`columns\` to|(?:map that in|say so with the option) \`columns\`, like) (${UNTIL_END})(;|$|(?=[,.]))`,
      "g",
    ),
    (_, typed, end) => {
      const [picks, ...rest] = typed.split("; ");
      return [asPicks(picks).join(", "), ...rest].join("; ") + end;
    },
  ],
  [/map (it|its column) to (`\w+`(?: or `\w+`)?)(?: in `columns`)?/g, "pick $2 for $1"],
  [/map (?:it|that) in `columns`/g, "pick its part"],
  [/choose with `columns`|say what each row holds with the option `columns`/g, "pick the parts yourself"],
  [/`(\w+)=([^`]+)`/g, "`$1` set to `$2`"],
  [/\bset (`\w+`) set to/g, "set $1 to"],
  [/from 1:\./, "from 1."],
];

export const inPickerWords = (text) => reworded(text, REWORDINGS);
