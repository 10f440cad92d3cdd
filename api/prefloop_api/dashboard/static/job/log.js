// The end of the trainer's output, followed as it grows.

import { request, withQuery } from "../api.js";
import { h } from "../dom.js";

const KEPT_CHARACTERS = 200_000;
const TERMINAL_ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export function logPanel(url) {
  const text = h("pre.code.log", { tabindex: 0, role: "region", "aria-label": "Log" });
  const remark = h("p.hint");
  const decoder = new TextDecoder();
  let offset = -KEPT_CHARACTERS;

  async function refresh(job) {
    const response = await request(withQuery(`${url}/logs`, { offset }));
    const added = decoder.decode(await response.arrayBuffer(), { stream: true }).replace(TERMINAL_ESCAPES, "");
    offset = Number(response.headers.get("X-Next-Offset"));
    const isFollowing = text.scrollHeight - text.scrollTop - text.clientHeight < 40;
    if (added) text.append(added);
    while (text.childNodes.length > 1 && text.textContent.length > 2 * KEPT_CHARACTERS) text.firstChild.remove();
    // A frame later, since the first text arrives before the page is shown.
    if (isFollowing) requestAnimationFrame(() => text.scrollTo(0, text.scrollHeight));
    const whole = `This is the end of the log. For all of it, run: prefloop jobs logs ${job.id}`;
    remark.textContent =
      offset === 0 ? "The log starts when a worker takes the job." : offset > KEPT_CHARACTERS ? whole : "";
    text.hidden = offset === 0;
  }

  return { title: "Log", element: h(".stack", remark, text), refresh };
}
