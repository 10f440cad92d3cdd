// A job's plots and tables: one card for each kind and evaluation set, at its newest step or a chosen one.

import { get, path, request } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { notice, select } from "../parts/basics.js";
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

function artifactCard(url, kind, set) {
  const [name, hint] = TITLES[kind];
  const title = set && set !== "eval" ? `${name}: ${set}` : name;
  const [picker, body] = [h("div"), h("div")];
  const card = h(
    `section.card.artifact.${kind}`,
    h("header.spread", h("div", h("h2", title), hint && h("p.hint", hint)), picker),
    body,
  );
  let [versions, chosen, drawn] = [[], "", null];

  async function draw() {
    const artifact = versions.find(({ step }) => String(step) === chosen) ?? versions[0];
    const identity = `${artifact.name} ${artifact.attempt}`;
    if (identity === drawn) return;
    drawn = identity;
    try {
      const element = await content(url, artifact, title);
      if (identity === drawn) fill(body, element);
    } catch (error) {
      drawn = null;
      fill(body, notice("error", error.message));
    }
  }

  function onchange(event) {
    chosen = event.target.value;
    draw();
  }

  card.show = (latest) => {
    const hasGrown = latest.length !== versions.length;
    versions = latest.toSorted((a, b) => b.step - a.step);
    // An open list would close if it were replaced.
    if (hasGrown && versions.length > 1 && !picker.contains(document.activeElement)) {
      const steps = versions.map(({ step }) => [step, `Step ${count(step)}`]);
      fill(picker, select({ "aria-label": `${title}: step`, value: chosen, onchange }, [["", "Newest"], ...steps]));
    }
    const newest = picker.querySelector("option");
    if (hasGrown && newest) newest.textContent = `Newest: ${count(versions[0].step)}`;
    return draw();
  };
  return card;
}

/** Shows the artifacts of these kinds, in this order. `refresh` tells whether there is any. */
export function artifactViewer(url, kinds, selector) {
  const [element, cards] = [h(selector), new Map()];

  async function refresh() {
    const named = (await get(`${url}/artifacts`, { prefix: kinds })).data.map((artifact) => {
      const [, kind, set = ""] = NAME.exec(artifact.name) ?? [];
      return { ...artifact, kind, set };
    });
    const wanted = kinds.flatMap((kind) => named.filter((artifact) => artifact.kind === kind));
    const groups = Map.groupBy(wanted, ({ kind, set }) => `${kind} ${set}`);
    for (const [key, [{ kind, set }]] of groups) if (!cards.has(key)) cards.set(key, artifactCard(url, kind, set));
    await Promise.all([...groups].map(([key, versions]) => cards.get(key).show(versions)));
    if (groups.size !== element.children.length)
      fill(
        element,
        [...groups.keys()].map((key) => cards.get(key)),
      );
    return groups.size > 0;
  }

  return { element, refresh };
}
