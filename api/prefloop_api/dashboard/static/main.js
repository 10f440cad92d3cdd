// The frame, and the choice of page from the address.

import { storeKey } from "./api.js";
import { fill, h } from "./dom.js";
import { readKinds } from "./kinds.js";
import { auditPage } from "./pages/audit.js";
import { comparePage } from "./pages/compare.js";
import { datasetPage, datasetsPage } from "./pages/datasets.js";
import { collectionPage, collectionsPage } from "./pages/feedback.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { modelPage } from "./pages/model.js";
import { modelsPage } from "./pages/models.js";
import { newJobPage } from "./pages/new-job.js";
import { roundPage } from "./pages/round.js";
import { roundsPage } from "./pages/rounds.js";
import { signInPage } from "./pages/sign-in.js";
import { emptyState } from "./parts/basics.js";
import { isAdmin, readSession, session } from "./session.js";
import { followTheme, themeButton } from "./theme.js";

// A page takes {id, query, signal} and gives its elements. `signal` aborts when the person leaves.
const PAGES = {
  jobs: (view) => (view.id ? jobPage(view) : jobsPage(view)),
  models: (view) => (view.id ? modelPage(view) : modelsPage(view)),
  datasets: (view) => (view.id ? datasetPage(view) : datasetsPage(view)),
  rounds: (view) => (view.id ? roundPage(view) : roundsPage(view)),
  feedback: (view) => (view.id ? collectionPage(view) : collectionsPage(view)),
  audit: auditPage,
  compare: comparePage,
  new: newJobPage,
};
const SECTIONS = {
  jobs: "Jobs",
  compare: "Compare",
  models: "Models",
  datasets: "Datasets",
  feedback: "Feedback",
  rounds: "Rounds",
};

const main = document.getElementById("page");
let visit = null;

function drawBar(section) {
  const link = ([name, label]) =>
    h("a", { href: `#/${name}`, "aria-current": name === section ? "page" : null }, label);
  fill(
    document.getElementById("bar"),
    h("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
    h("a.brand", { href: "#/" }, h("img", { src: "dashboard/static/mark.svg", alt: "" }), "Prefloop"),
    session.role && h("nav", { "aria-label": "Sections" }, Object.entries(SECTIONS).map(link)),
    h(
      ".bar-end",
      session.role === "read" && h("span.tag", "Read-only"),
      themeButton(),
      session.role && session.needs_key && h("button.quiet", { onclick: signOut }, "Sign out"),
      isAdmin() && h("a.button.primary", { href: "#/new" }, "New job"),
    ),
  );
}

function signOut() {
  storeKey(null);
  session.role = null;
  show();
}

async function content(section, id, search, signal) {
  if (!session.role) await readSession();
  if (!signal.aborted) drawBar(section === "audit" ? "datasets" : section);
  if (!session.role) return signInPage(show);
  await readKinds();
  if (!Object.hasOwn(PAGES, section)) return problem("There is no such page.");
  return PAGES[section]({ id: id && decodeURIComponent(id), query: new URLSearchParams(search), signal });
}

function problem(message) {
  const actions = [h("button", { onclick: show }, "Try again"), h("a.button", { href: "#/jobs" }, "Go to the jobs")];
  return emptyState("This page cannot be shown", message, h(".actions", actions));
}

async function show() {
  const isFirst = visit === null;
  visit?.abort();
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  const { signal } = (visit = new AbortController());
  const [, section, id, search] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash);
  // The page that is leaving saves nothing more, and its buttons are for another subject than the address names.
  Object.assign(main, { ariaBusy: "true", inert: true });
  const elements = await content(section || "jobs", id, search, signal).catch((error) => {
    if (error.status === undefined) reportError(error);
    if (error.status === 0) addEventListener("serverback", show, { signal });
    return problem(error.message);
  });
  if (signal.aborted) return;
  main.replaceChildren();
  fill(main, elements);
  Object.assign(main, { ariaBusy: "false", inert: false });
  document.title = [main.querySelector("h1")?.textContent, "Prefloop"].filter(Boolean).join(" · ");
  scrollTo(0, 0);
  (main.querySelector("[autofocus]") ?? (isFirst ? null : main))?.focus({ preventScroll: true });
}

followTheme();
addEventListener("hashchange", show);
addEventListener("keyrefused", () => session.role && signOut());
show();
