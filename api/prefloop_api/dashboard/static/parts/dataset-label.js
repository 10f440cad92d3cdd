// Naming a dataset so that those of one name can be told apart.

import { ago, count, shortId } from "../format.js";

/** Its name, with its id's end unless it is the only one of that name `among` the datasets in view. */
export function datasetLabel({ id, name }, among) {
  const isAlone = among?.every((other) => other.name !== name || other.id === id);
  return isAlone ? name : `${name} (…${shortId(id)})`;
}

/** Such as "40 pairs", for a dataset or a feedback collection. */
export const holdings = ({ rows, kind }) => `${count(rows)} ${rows === 1 ? kind.slice(0, -1) : kind}`;

export const datasetOption = (dataset, among) =>
  `${datasetLabel(dataset, among)} · ${holdings(dataset)} · ${ago(dataset.created_at)}`;
