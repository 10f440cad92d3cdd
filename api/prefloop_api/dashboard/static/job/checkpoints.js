// The checkpoints that a job keeps, and publishing one of them.

import { get, list, PATIENT, path, post } from "../api.js";
import { fill, h, region } from "../dom.js";
import { ago, count } from "../format.js";
import { ask, card, emptyState, notice, table } from "../parts/basics.js";
import { headline } from "../parts/headlines.js";
import { isActive } from "../parts/job-state.js";
import { named } from "../parts/names.js";
import { isAdmin } from "../session.js";

const NAME_RULE =
  "A name starts with a letter or a digit, and has up to 96 letters, digits, dots, dashes and underscores.";

function outcome(step, { id, name, is_new: isNew, newest }) {
  if (isNew) return notice("good", `The checkpoint of step ${count(step)} is published as ${id}.`);
  const bare = newest === id ? "" : ` The bare name \`${name}\` still means ${newest}.`;
  return notice(
    "info",
    `The checkpoint of step ${count(step)} was already published as ${id}, so nothing has changed.${bare}`,
  );
}

function publish(job, step, onDone) {
  const name = h("input", { value: job.name, required: true, autocomplete: "off", spellcheck: "false" });
  const reword = (error) => {
    const words = { name: NAME_RULE, step: "The job no longer keeps this checkpoint. Go back, and choose another." };
    throw Object.assign(error, { message: words[error.param] ?? error.message });
  };
  ask({
    title: `Publish step ${count(step)}`,
    body: [
      h("p", "It becomes the next version of this name, and so the one that the bare name means. No alias moves."),
      h("label.field", h("span", "Model name"), name),
    ],
    confirm: "Publish",
    action: () =>
      post(path`v1/jobs/${job.id}/publish`, { step, name: name.value.trim() }, PATIENT).then(onDone, reword),
  });
}

export function checkpointsPanel(url, refreshPage) {
  const outlet = h("div", { role: "status" });

  function draw({ job, rows }) {
    if (!rows.length) {
      const advice = isActive(job) ? "The job saves them as it trains." : "The job ended before it saved one.";
      return emptyState("No checkpoints", advice);
    }
    const button = ({ step }) => {
      const onDone = (version) => {
        fill(outlet, outcome(step, version));
        refreshPage();
      };
      const label = `Publish step ${count(step)}`;
      return h(
        "button",
        { onclick: () => publish(job, step, onDone), "aria-label": label, "data-key": label },
        "Publish",
      );
    };
    const columns = [
      {
        title: "Step",
        cell: ({ step, best }) => [h("strong", count(step)), best && [" ", h("span.tag.good", "Best")]],
      },
      { title: "Held out", cell: ({ metrics }) => headline(metrics, job.kind) ?? h("span.hint", "Not evaluated") },
      {
        title: "Published as",
        cell: ({ versions }) => (versions.length ? versions.map((id) => h("div", named(id))) : "–"),
      },
      { title: "Saved", style: ".hint.wide-only", cell: ({ saved }) => saved },
      isAdmin() && { title: h("span.unseen", "Publish"), style: ".number", cell: button },
    ];
    return card("Checkpoints", "The job keeps its newest ones, and the best.", table(columns.filter(Boolean), rows));
  }

  const kept = region("div", draw);

  async function refresh({ id, name, kind, status }) {
    const [checkpoints, published] = await Promise.all([get(`${url}/checkpoints`), list("v1/models", { job_id: id })]);
    const rows = checkpoints.data.map((checkpoint) => {
      // After a resume from an earlier step, an older version may be of other weights at the same step.
      const isOfIt = ({ lineage, created_at: time }) =>
        lineage.step === checkpoint.step && new Date(time) >= new Date(checkpoint.created_at);
      const versions = published.items.filter(isOfIt).map((version) => version.id);
      return { ...checkpoint, versions, saved: ago(checkpoint.created_at) };
    });
    kept.show({ job: { id, name, kind, status }, rows });
  }

  return { title: "Checkpoints", element: h(".stack", outlet, kept), refresh };
}
