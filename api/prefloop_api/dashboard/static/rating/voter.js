// One rater's calls. A vote is kept in the browser until the server has answered, and sending it twice does no harm.

import { path, randomId, request } from "../api.js";

const RATER = "prefloop.rater";

// The server has judged the vote itself, so sending it again would not help.
const isFinal = (error) => [404, 409, 422].includes(error.status);

export function voter(round, key) {
  if (!localStorage.getItem(RATER)) localStorage.setItem(RATER, randomId());
  const base = path`v1/rounds/${round}/raters/${localStorage.getItem(RATER)}`;
  const unsent = `prefloop.unsent.${round}`;

  async function call(method, url, body) {
    const options = { method, key, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    return (await request(base + url, { ...options, seconds: 20 })).json();
  }

  /** Send what is still unsent, and give the ballot. Its `refused` says why that was not taken, if it was not. */
  async function sync() {
    const change = JSON.parse(localStorage.getItem(unsent));
    if (!change) return call("POST", "/next");
    const { pair, choice } = change;
    try {
      const ballot = await call(choice ? "PUT" : "DELETE", path`/votes/${pair}`, choice && { choice });
      localStorage.removeItem(unsent);
      return ballot;
    } catch (error) {
      if (!isFinal(error)) throw error;
      localStorage.removeItem(unsent);
      return { ...(await call("POST", "/next")), refused: error.message };
    }
  }

  return {
    sync,
    hasUnsent: () => localStorage.getItem(unsent) !== null,
    /** Without a choice, the vote on that pair is to be taken back. */
    note: (pair, choice) => localStorage.setItem(unsent, JSON.stringify({ pair, choice })),
  };
}
