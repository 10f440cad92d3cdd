// Calls to the API. The key travels in a header, and never in a URL.

import { inPageWords } from "./wording.js";

const KEY = "prefloop.key";
const SECONDS = 15;

/** Options for a call that may wait for a model or a tokenizer to load. */
export const PATIENT = { seconds: 300 };

export class ApiError extends Error {
  /** `status` is 0 where no answer came. */
  constructor(status, { message, param = null, code = null, problems = [] }) {
    super(inPageWords(message));
    Object.assign(this, { status, param, code });
    this.problems = problems.map((each) => ({ ...each, message: inPageWords(each.message) }));
  }
}

const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function storeKey(key, { remember = false } = {}) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
  if (key) (remember ? localStorage : sessionStorage).setItem(KEY, key);
}

/** A template tag that escapes what is put into a path. Paths are relative, so a proxy may add a prefix. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(url, query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")).toString();
  return text ? `${url}?${text}` : url;
}

/** `crypto.randomUUID` is missing over plain HTTP. */
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export const authorization = (key = storedKey()) => (key ? { Authorization: `Bearer ${key}` } : {});
export const noAnswer = () => new ApiError(0, { message: "The server is not answering." });

export function refusal(status, text) {
  if (status === 401) dispatchEvent(new Event("keyrefused"));
  try {
    return new ApiError(status, JSON.parse(text).error);
  } catch {
    return new ApiError(status, { message: `The server, or a proxy before it, answered with status ${status}.` });
  }
}

/** The whole answer must come within `seconds`. Where `signal` aborts, its reason is thrown. */
export async function request(url, { key, headers, seconds = SECONDS, signal, ...options } = {}) {
  const limit = AbortSignal.timeout(seconds * 1000);
  let response;
  try {
    response = await fetch(url, {
      ...options,
      headers: { ...authorization(key), ...headers },
      signal: signal ? AbortSignal.any([signal, limit]) : limit,
    });
    await response.clone().arrayBuffer(); // a body can stall too
  } catch {
    signal?.throwIfAborted();
    dispatchEvent(new Event("serveraway"));
    throw noAnswer();
  }
  if (!response.ok) throw refusal(response.status, await response.text());
  return response;
}

export const get = async (url, query = {}, options = {}) => (await request(withQuery(url, query), options)).json();

/** A string is sent as YAML, and anything else as JSON. */
async function send(method, url, body = {}, { headers, ...options } = {}) {
  const isText = typeof body === "string";
  const response = await request(url, {
    ...options,
    method,
    body: isText ? body : JSON.stringify(body),
    headers: { "Content-Type": isText ? "application/yaml" : "application/json", ...headers },
  });
  return response.status === 204 ? null : response.json();
}

export const post = (url, body, options) => send("POST", url, body, options);
export const put = (url, body, options) => send("PUT", url, body, options);
export const remove = (url, options) => request(url, { ...options, method: "DELETE" });

/** Follow a list's pages until `most` items have passed `keep`. */
export async function list(url, query = {}, { most = Infinity, keep } = {}) {
  const items = [];
  const limit = keep ? 1000 : Math.min(most, 1000);
  for (let after = query.after; ;) {
    const page = await get(url, { ...query, after, limit });
    items.push(...page.data.filter(keep ?? Boolean));
    const hasMore = page.has_more || items.length > most;
    if (!page.has_more || items.length >= most) return { items: items.slice(0, most), hasMore };
    after = page.data.at(-1).id ?? page.data.at(-1).name; // a feedback collection has no id
  }
}

/** Null for something that has been deleted. */
export const getIfThere = (url) => get(url).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
