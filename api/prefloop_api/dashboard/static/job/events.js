// What has happened to a job, and its warnings.

import { h, region, sentence } from "../dom.js";
import { counted } from "../format.js";
import { notice } from "../parts/basics.js";
import { inPageWords } from "../wording.js";

const WARNINGS_SHOWN = 4;

export function warnings(standing) {
  const notices = standing.map(({ message }) => notice("warning", inPageWords(message)));
  const earlier = notices.slice(0, -WARNINGS_SHOWN);
  return [
    earlier.length > 0 && h("details", h("summary", counted(earlier.length, "earlier warning")), h(".stack", earlier)),
    notices.slice(-WARNINGS_SHOWN),
  ];
}

function entry({ level, created_at: time, message }) {
  const moment = new Date(time);
  const when = h("time.hint", { datetime: time, title: moment.toLocaleString() }, moment.toLocaleTimeString());
  const text = h("p", level !== "info" && h("span.unseen", `${level}: `), sentence(inPageWords(message)));
  return h(`li.${level}`, when, text);
}

export function eventsPanel() {
  const element = region(".card", (events) => h("ol.timeline", events.toReversed().map(entry)));
  return { title: "Events", element, refresh: (_, events) => element.show(events) };
}
