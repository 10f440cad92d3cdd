// All jobs, live, and the workers.

import { get, list } from "../api.js";
import { h, region, sentence } from "../dom.js";
import { ago, shortId, words } from "../format.js";
import { KINDS } from "../kinds.js";
import { compareLink, jobLink, remember } from "../links.js";
import { keepFresh } from "../live.js";
import { emptyState, pageHead, select, table } from "../parts/basics.js";
import { headline } from "../parts/headlines.js";
import { progressBar, progressLine, statusBadge, timeLeft, timeTaken } from "../parts/job-state.js";
import { named } from "../parts/names.js";
import { workerList } from "../parts/workers.js";
import { isAdmin } from "../session.js";
import { inPageWords } from "../wording.js";

const PAGE_SIZE = 30;
const STATUSES = ["running", "queued", "succeeded", "failed", "cancelled"];

const promotion = ({ result }) => result?.promotion && (result.promotion.moved ? " · promoted" : " · not promoted");

function progressCell(job) {
  if (job.status === "running") {
    return [
      progressBar(job),
      h(".spread.hint", h("span", progressLine(job) ?? "Getting ready"), h("span", timeLeft(job))),
    ];
  }
  if (job.status === "succeeded") {
    const taken = timeTaken(job) ? `Took ${timeTaken(job)}` : `After ${job.attempt} attempts`;
    return [headline(job.result?.metrics ?? {}, job.kind), h(".hint", taken, promotion(job))];
  }
  const message = inPageWords(job.waiting?.message ?? job.error?.message ?? progressLine(job) ?? "");
  const published = job.result?.model && h(".hint", "Published ", named(job.result.model));
  return [h(".hint.clamped", { title: message }, sentence(message)), published];
}

function jobTable(jobs, tick) {
  const name = (job) => [
    h("a.name", { href: jobLink(job.id) }, job.name),
    h(".hint", `${KINDS[job.kind].title} · `, h("span.mono", shortId(job.id))),
  ];
  const columns = [
    { title: h("span.unseen", "Compare"), style: ".tick", cell: tick },
    { title: "Job", cell: name },
    { title: "Status", cell: statusBadge },
    { title: "Progress", style: ".progress", cell: progressCell },
    { title: "Submitted", style: ".number.hint.wide-only", cell: (job) => job.submitted },
  ];
  return h(".card.flush.job-list", table(columns, jobs));
}

function noJobs(isFiltered) {
  if (isFiltered) return emptyState("No job matches", "Loosen the filters to see more.");
  if (!isAdmin()) return emptyState("No jobs yet", "They appear here once someone with the admin key submits one.");
  const advice = "Upload preference data and start from an example, or run `prefloop submit spec.yaml`.";
  return emptyState("No jobs yet", advice, h("a.button.primary", { href: "#/new" }, "Start the first job"));
}

function filterBar(filters, onChange) {
  const bound = (name, label) => ({
    "aria-label": label,
    value: filters[name],
    oninput: (event) => onChange(Object.assign(filters, { [name]: event.target.value })),
  });
  return h(
    ".filters",
    h("input", { type: "search", placeholder: "Search by name or id", ...bound("search", "Search") }),
    select(bound("status", "Status"), [["", "Any status"], ...STATUSES.map((status) => [status, words(status)])]),
    select(bound("kind", "Kind"), [["", "Any kind"], ...Object.keys(KINDS).map((kind) => [kind, KINDS[kind].title])]),
  );
}

/** A link to the comparison, and the tick box that adds a job to it. A filter may hide a job that is ticked. */
function comparison(ticked, onChange) {
  const link = h("a.button");
  const clear = h("button.quiet", { onclick: () => change(() => ticked.clear()) }, "Clear the ticks");
  const element = h(".actions", clear, link);
  function draw() {
    Object.assign(link, { href: compareLink([...ticked]), textContent: `Compare ${ticked.size}` });
    element.hidden = !ticked.size;
    for (const box of document.querySelectorAll(".tick input")) box.checked = ticked.has(box.dataset.key);
  }
  function change(edit) {
    edit();
    draw();
    onChange();
  }
  function tick({ id, name }) {
    const onchange = () => change(() => ticked.delete(id) || ticked.add(id));
    const label = `Compare ${name} ${shortId(id)}`;
    return h("input", { type: "checkbox", checked: ticked.has(id), onchange, "data-key": id, "aria-label": label });
  }
  draw();
  return { element, tick };
}

export async function jobsPage({ query, signal }) {
  const filters = Object.fromEntries(["search", "status", "kind"].map((name) => [name, query.get(name) ?? ""]));
  const ticked = new Set(query.getAll("tick"));
  let most = Math.max(PAGE_SIZE, Number.parseInt(query.get("shown")) || 0);
  const keepChoices = () => remember({ ...filters, tick: [...ticked], shown: most > PAGE_SIZE ? most : null });
  const { element: link, tick } = comparison(ticked, keepChoices);
  const showMore = () => {
    most += PAGE_SIZE;
    keepChoices();
    refresh();
  };
  const workers = region("div", workerList);
  const jobs = region(".stack", ({ items, hasMore, isFiltered }) => [
    items.length ? jobTable(items, tick) : noJobs(isFiltered),
    hasMore && h(".actions", h("button", { onclick: showMore }, "Show older jobs")),
  ]);

  async function load() {
    const { search, ...exact } = filters;
    const text = search.trim().toLowerCase();
    const keep = text ? (job) => `${job.name} ${job.id}`.toLowerCase().includes(text) : undefined;
    const [found, team] = await Promise.all([list("v1/jobs", exact, { most, keep }), get("v1/workers")]);
    const items = found.items.map((job) => ({ ...job, submitted: ago(job.created_at) }));
    jobs.show({ ...found, items, isFiltered: Object.values(filters).some(Boolean) });
    workers.show(team.data);
  }

  const refresh = await keepFresh(signal, load, () => (filters.search ? 10 : 2));
  let typing;
  const onChange = () => {
    keepChoices();
    clearTimeout(typing);
    typing = setTimeout(refresh, 150);
  };
  return [pageHead("Jobs", null, link, filterBar(filters, onChange)), jobs, h("h2.section", "Workers"), workers];
}
