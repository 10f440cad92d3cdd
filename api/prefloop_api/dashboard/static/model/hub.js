// Pushing a version to the Hugging Face Hub, and how the last push went.

import { path, post } from "../api.js";
import { h, region } from "../dom.js";
import { ask, attempt, card, notice } from "../parts/basics.js";
import { keepTyped, labelled } from "../parts/typed.js";
import { isAdmin } from "../session.js";
import { inPageWords } from "../wording.js";

export const isPushing = ({ hub_push: push }) => push?.status === "queued" || push?.status === "running";

function standing(push, retry) {
  if (!push) return h("p.hint", "This version has not been pushed.");
  const target = `${push.repo} (${push.private ? "private" : "public"}${push.merged ? ", merged" : ""})`;
  if (push.status === "queued") return notice("info", `The push to ${target} waits for a worker.`);
  if (push.status === "running") return notice("info", `A worker is pushing it to ${target}.`);
  if (push.status === "succeeded") {
    const link = h("a", { href: /^https?:/.test(push.url) && push.url, target: "_blank", rel: "noreferrer" }, target);
    return h("p.notice.good", "Pushed to ", link, ".");
  }
  return [notice("error", `The push to ${target} failed. ${inPageWords(push.error)}`), retry && h(".actions", retry)];
}

function pushForm({ id, weights, hub_push: last }, send) {
  const check = (name, checked, label) => h("label.check", h("input", { type: "checkbox", name, checked }), label);
  const repo = h("input", { name: "repo", required: true, placeholder: "owner/name", value: last?.repo });
  Object.assign(repo, { pattern: String.raw`\w[\w.\-]{0,95}/\w[\w.\-]{0,95}`, title: "Write it as owner/name." });

  function onsubmit(event) {
    event.preventDefault();
    const target = draft.values();
    const audience = target.private
      ? "The repository is private."
      : "The repository is public: anyone can download it.";
    ask({
      title: `Push ${id} to ${target.repo}?`,
      body: h("p", `${audience} Any other files in it are removed, and stay in its history.`),
      confirm: "Push it",
      action: () => send(target),
    });
  }

  const form = h(
    "form.stack.narrow",
    { onsubmit },
    labelled("Repository", repo, "The worker's Hugging Face token must be able to write to it."),
    check("private", last?.private ?? true, "Private"),
    weights === "lora" && check("merged", last?.merged ?? false, "Merge the adapter into full weights"),
    h(".actions", h("button.primary", "Push")),
  );
  const draft = keepTyped(form, `push ${id}`);
  return form;
}

export function hubPanel(version, refreshPage) {
  const outlet = h("div");
  const send = (target) => post(path`v1/models/${version.id}/push`, target).then(refreshPage);
  const retry = ({ repo, private: isPrivate, merged }) => {
    const action = () => send({ repo, private: isPrivate, merged });
    return isAdmin() && h("button", { onclick: ({ target }) => attempt(target, outlet, action) }, "Try again");
  };
  const last = region(".stack", (push) => standing(push, push && retry(push)));
  last.ariaLive = "polite";
  const form = isAdmin() && pushForm(version, send);

  function refresh({ version: now }) {
    last.show(now.hub_push);
    if (form) form.hidden = now.hub_push?.status === "running";
  }

  return { title: "Hub", element: card("Hugging Face Hub", null, h(".stack", last, outlet, form)), refresh };
}
