// The end of the trainer's output on each node, followed as it grows.

import { PATIENT, request, withQuery } from "../api.js";
import { fill, h, region, saveAs } from "../dom.js";
import { attempt, select } from "../parts/basics.js";

const KEPT_CHARACTERS = 200_000;
const TERMINAL_ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

async function download(url, node, job) {
  const response = await request(withQuery(`${url}/logs`, { node }), PATIENT);
  saveAs(`${job.id}${node ? `-node-${node}` : ""}.log`, await response.blob());
}

function nodeLog(url, node) {
  const text = h("pre.code.log", { tabindex: 0, role: "region", "aria-label": "Log", hidden: true });
  const [remark, decoder] = [h("p.hint"), new TextDecoder()];
  let offset = -KEPT_CHARACTERS;

  async function refresh() {
    const response = await request(withQuery(`${url}/logs`, { offset, node }));
    const added = decoder.decode(await response.arrayBuffer(), { stream: true }).replace(TERMINAL_ESCAPES, "");
    offset = Number(response.headers.get("X-Next-Offset"));
    const isFollowing = text.scrollHeight - text.scrollTop - text.clientHeight < 40;
    if (added) text.append(added);
    while (text.childNodes.length > 1 && text.textContent.length > 2 * KEPT_CHARACTERS) text.firstChild.remove();
    // A frame later, since the first text arrives before the page is shown.
    if (isFollowing) requestAnimationFrame(() => text.scrollTo(0, text.scrollHeight));
    const whole = offset > KEPT_CHARACTERS ? "This is the end of the log. Download it to read all of it." : "";
    remark.textContent = offset === 0 ? "Nothing has been logged. The log starts when a worker takes the job." : whole;
    text.hidden = offset === 0;
  }

  return { element: h(".stack", remark, text), refresh };
}

/** Every node of any attempt, since a resume may change their number, with the host that last was each. */
function nodeNames({ spec }, events) {
  const teams = events.filter(({ code }) => code === "started").map(({ data }) => data.nodes ?? [data]);
  const length = Math.max(spec.resources.nodes ?? 1, ...teams.map((team) => team.length));
  const host = (node) => teams.findLast((team) => team[node])?.[node].host;
  return Array.from({ length }, (_, node) => [`Node ${node}`, host(node)].filter(Boolean).join(" · "));
}

export function logPanel(url, refreshPage) {
  const [logs, shown, outlet] = [[nodeLog(url, 0)], h("div"), h("div")];
  let [node, job] = [0, null];

  function onchange(event) {
    node = Number(event.target.value);
    fill(shown, (logs[node] ??= nodeLog(url, node)).element);
    refreshPage();
  }

  const picker = region(
    "div",
    (names) =>
      names.length > 1 && select({ id: "node", "aria-label": "Node", value: node, onchange }, [...names.entries()]),
  );
  const save = h(
    "button",
    { onclick: () => attempt(save, outlet, () => download(url, node, job)) },
    "Download the log",
  );
  fill(shown, logs[0].element);

  async function refresh(latest, events) {
    job = latest;
    picker.show(nodeNames(job, events));
    save.hidden = job.attempt === 0;
    await logs[node].refresh();
  }

  return { title: "Log", element: h(".stack", h(".spread", picker, save), outlet, shown), refresh };
}
