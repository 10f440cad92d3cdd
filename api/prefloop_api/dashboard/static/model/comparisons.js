// The comparisons and the gate's decisions that involve a version, and the report of one.

import { list } from "../api.js";
import { fill, h, region } from "../dom.js";
import { ago } from "../format.js";
import { comparisonReport, hasReport } from "../job/comparison.js";
import { newJobLink } from "../links.js";
import { card, emptyState, table } from "../parts/basics.js";
import { headline } from "../parts/headlines.js";
import { statusBadge } from "../parts/job-state.js";
import { named, withNames } from "../parts/names.js";
import { isAdmin } from "../session.js";

const MOST_LISTED = 100;

/** Against what its callers would otherwise get: an alias's holder, the version before, or what it started from. */
export function compareWithLink({ id, version, kind, lineage }, versions) {
  const rivals = versions.filter((each) => each.id !== id && each.kind === kind);
  const rival = rivals.find(({ aliases }) => aliases.length) ?? rivals.find((each) => each.version < version);
  return newJobLink({ compare: id, baseline: rival?.id ?? (kind === "policy" ? lineage.base : rivals[0]?.id) });
}

function outcome(job) {
  const { promotion, metrics } = job.result ?? {};
  if (!job.result) return statusBadge(job);
  if (!promotion) return headline(metrics, job.kind) ?? "–";
  const verdict = h(`span.tag${promotion.moved ? ".good" : ""}`, promotion.moved ? "Promoted" : "Not promoted");
  return [verdict, !hasReport(job) && h(".hint", promotion.message)];
}

function jobsTable({ jobs, hasMore, chosen }, choose) {
  const title = (job) => {
    const [model, baseline] = [job.compared.model, job.compared.baseline].map((name) => name && withNames(name));
    const kind = job.result?.promotion ? `The gate of ${job.result.promotion.alias}` : "Comparison";
    return [model, baseline && [" against ", baseline], h(".hint", `${kind} · `, named(job.id), ` · ${job.when}`)];
  };
  const report = ({ id }) =>
    h("button", { "aria-pressed": String(id === chosen), "data-key": id, onclick: () => choose(id) }, "Report");
  const columns = [
    { title: "Compared", cell: title },
    { title: "Outcome", cell: outcome },
    { title: h("span.unseen", "Report"), style: ".row-actions", cell: (job) => hasReport(job) && report(job) },
  ];
  return card(
    "Comparisons",
    hasMore && `The newest ${MOST_LISTED} are listed.`,
    h(".comparison-list", table(columns, jobs)),
  );
}

function none({ id }) {
  const how = isAdmin() ? "“Compare with…” runs it and another model on the same rows. " : "";
  return emptyState(`${id} has not been compared`, `${how}A gate's decision about it would be listed here too.`);
}

/** `wanted` is the id of the job whose report is open. Left out, it is the newest that has one. */
export function comparisonsPanel(version, wanted, onChoose) {
  const report = h(".report");
  const choose = (id) => onChoose((wanted = id));
  const listed = region("div", (state) => (state.jobs.length ? jobsTable(state, choose) : none(version)));
  let drawn;

  async function refresh() {
    const { items, hasMore } = await list("v1/jobs", { compares: version.id }, { most: MOST_LISTED });
    const ready = items.filter(hasReport);
    const job = ready.find(({ id }) => id === wanted) ?? ready[0];
    wanted = job?.id; // so that a comparison which ends meanwhile does not replace the one being read
    const jobs = items.map((each) => ({ ...each, progress: null, when: ago(each.created_at) }));
    listed.show({ jobs, hasMore, chosen: job?.id });
    const signature = JSON.stringify([job?.id, job?.result]);
    if (signature === drawn) return;
    fill(report); // another job's report must not stand under this one's row, even if this one's fails to load
    drawn = null;
    fill(report, job && (await comparisonReport(job)));
    drawn = signature;
  }

  return { title: "Comparisons", element: h(".stack", listed, report), refresh };
}
