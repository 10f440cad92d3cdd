// What the person at this browser may do.

import { request } from "./api.js";

export const session = { role: null, needs_key: false };

export const isAdmin = () => session.role === "admin";

/** With the stored key, unless another is given. */
export async function readSession(key) {
  return Object.assign(session, await (await request("dashboard/session", { key })).json());
}
