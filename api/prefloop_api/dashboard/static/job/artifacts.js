// A job's plots and tables: a card for each kind and evaluation set, at the published, newest or a chosen step.

import { get, path, request } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { notice } from "../parts/basics.js";
import { isActive } from "../parts/job-state.js";
import { drawTable } from "./tables.js";

const NAME = /^([a-z]+)(?:-(.+))?-step-\d+\.\w+$/;
const TITLES = {
  calibration: ["Calibration", "On the grey line, a score or a score gap reads as a probability."],
  gaps: ["Score gaps", "Pairs to the left of zero are ranked wrongly."],
  scores: ["Scores by label", "The less the two overlap, the higher the AUC."],
  subsets: ["Accuracy by subset"],
  regressions: ["Largest regressions", "Where the model does worse than the one that it is compared with."],
  comparison: ["Both models' replies", "The first prompts, however they came out."],
  replies: ["Replies", "Held-out prompts. Each keeps its seed, so replies differ only where the models do."],
  samples: ["Held-out rows", "The most confident mistakes first, then a random draw."],
  rollouts: ["Training episodes", "A few of the replies that the policy learned from."],
};

/** An image's address cannot carry the key, so the file is fetched. */
async function content(url, artifact, title) {
  const response = await request(url + path`/artifacts/${artifact.name}`);
  if (artifact.media_type !== "image/png") return drawTable(await response.json());
  const src = URL.createObjectURL(await response.blob());
  const image = h("img.figure", { src, alt: `${title} at step ${artifact.step}` });
  await image.decode().finally(() => URL.revokeObjectURL(src));
  return image;
}

/** Its first option follows the job. The others come and go one by one, since an open list closes if it is replaced. */
function stepPicker(title, onchange) {
  const [usual, options] = [h("option", { value: "" }), new Map()];
  const picker = h("select", { "aria-label": `${title}: step`, onchange }, usual);
  picker.show = (steps, usualText) => {
    if (usual.textContent !== usualText) usual.textContent = usualText;
    for (const [step, option] of options) if (!steps.includes(step)) options.delete(step) && option.remove();
    steps.forEach((step, index) => {
      if (options.has(step)) return;
      options.set(step, h("option", { value: step }, `Step ${count(step)}`));
      (options.get(steps[index - 1]) ?? usual).after(options.get(step));
    });
    picker.hidden = steps.length === 1 && steps[0] === 0;
  };
  return picker;
}

function artifactCard(url, kind, set) {
  const [name, hint] = TITLES[kind];
  const title = set && set !== "eval" ? `${name}: ${set}` : name;
  const [picker, body] = [stepPicker(title, draw), h("div")];
  const card = h(
    `section.card.artifact.${kind}`,
    h("header.spread", h("div", h("h2", title), hint && h("p.hint", hint)), picker),
    body,
  );
  let [versions, usual, drawn] = [[], null, null];

  async function draw() {
    const artifact = versions.find(({ step }) => String(step) === picker.value) ?? usual;
    const identity = `${artifact.name} ${artifact.attempt}`;
    if (identity === drawn) return;
    drawn = identity;
    try {
      const element = await content(url, artifact, title);
      if (identity === drawn) fill(body, element);
    } catch (error) {
      if (identity !== drawn) return;
      drawn = null; // the next refresh tries again
      fill(body, notice("error", error.message));
    }
  }

  card.show = (latest, publishedStep) => {
    versions = latest.toSorted((a, b) => b.step - a.step);
    // Episodes belong to the training, and not to a checkpoint.
    const published = kind !== "rollouts" && versions.find(({ step }) => step === publishedStep);
    usual = published || versions[0];
    const steps = versions.map(({ step }) => step);
    picker.show(steps, `${published ? "Published" : "Newest"}: ${count(usual.step)}`);
    return draw();
  };
  return card;
}

function publishedStep(job, events) {
  if (isActive(job)) return null;
  return job.result?.metrics.published_step ?? events.findLast(({ code }) => code === "published")?.data.step;
}

/** Shows the artifacts of these kinds, in this order. `refresh` tells whether there is any. */
export function artifactViewer(url, kinds, selector) {
  const [element, cards] = [h(selector), new Map()];

  async function refresh(job, events) {
    const named = (await get(`${url}/artifacts`, { prefix: kinds })).data.map((artifact) => {
      const [, kind, set = ""] = NAME.exec(artifact.name) ?? [];
      return { ...artifact, kind, set };
    });
    const wanted = kinds.flatMap((kind) => named.filter((artifact) => artifact.kind === kind));
    const groups = Map.groupBy(wanted, ({ kind, set }) => `${kind} ${set}`);
    for (const [key, [{ kind, set }]] of groups) if (!cards.has(key)) cards.set(key, artifactCard(url, kind, set));
    await Promise.all([...groups].map(([key, versions]) => cards.get(key).show(versions, publishedStep(job, events))));
    if (groups.size !== element.children.length)
      fill(
        element,
        [...groups.keys()].map((key) => cards.get(key)),
      );
    return groups.size > 0;
  }

  return { element, refresh };
}
