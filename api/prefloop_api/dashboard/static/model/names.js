// A model's name, wherever one is shown.

import { h } from "../dom.js";
import { named } from "../parts/names.js";

/** A hub id or a folder has no page here. */
export const modelName = (name) => (/^[^/]+@[^/]+$/.test(name) ? named(name) : name);

export const aliasTags = (aliases) => aliases.map((alias) => [" ", h("span.tag.alias", alias)]);

/** Its value and label in a list to choose from. */
export const modelOption = ({ id, aliases }) => [id, [id, ...aliases].join(" · ")];
