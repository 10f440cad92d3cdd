// The server's table of job kinds.

import { get } from "./api.js";

export const KINDS = {};
export const MODEL_KINDS = { reward_model: "Reward model", policy: "Policy" };

export async function readKinds() {
  if (!Object.keys(KINDS).length) Object.assign(KINDS, await get("dashboard/kinds"));
}

/** A kind that makes no model has no steps and no training data. One that a draft has yet to name is taken to train. */
export const trains = (kind) => KINDS[kind]?.makes !== null;
