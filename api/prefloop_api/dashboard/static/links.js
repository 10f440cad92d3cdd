// The addresses of pages.

import { path, withQuery } from "./api.js";

export const jobLink = (id) => path`#/jobs/${id}`;
export const modelLink = (id) => path`#/models/${id}`;
export const datasetLink = (id) => path`#/datasets/${id}`;
export const roundLink = (id) => path`#/rounds/${id}`;
export const feedbackLink = (name) => path`#/feedback/${name}`;
export const auditLink = (query) => withQuery("#/audit", query);
export const compareLink = (ids) => withQuery("#/compare", { job: ids });
export const newJobLink = (query) => withQuery("#/new", query);

/** The open page, whatever is chosen on it. */
export const pageAddress = () => location.hash.split("?")[0] || "#/";

/** Keep a page's choices in its address, for a reload or a colleague, without opening the page again. */
export function remember(query, page = pageAddress()) {
  history.replaceState(null, "", withQuery(page, query));
}
