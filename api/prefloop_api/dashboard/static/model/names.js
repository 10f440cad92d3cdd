// A model's name, wherever one is shown.

import { h } from "../dom.js";

export const aliasTags = (aliases) => aliases.map((alias) => [" ", h("span.tag.alias", alias)]);

/** Its value and label in a list to choose from. */
export const modelOption = ({ id, aliases }) => [id, [id, ...aliases].join(" · ")];
