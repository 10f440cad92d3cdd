// Calls to the API. The key travels in a header, and never in a URL.

const KEY = "prefloop.key";

export class ApiError extends Error {
  /** `status` is 0 where no answer came. */
  constructor(status, { message, param = null }) {
    super(message);
    Object.assign(this, { status, param });
  }
}

export const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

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

const authorization = (key = storedKey()) => (key ? { Authorization: `Bearer ${key}` } : {});
const noAnswer = () => new ApiError(0, { message: "The server is not answering." });

function refusal(status, text) {
  if (status === 401) dispatchEvent(new Event("keyrefused"));
  try {
    return new ApiError(status, JSON.parse(text).error);
  } catch {
    return new ApiError(status, { message: `The server, or a proxy before it, answered with status ${status}.` });
  }
}

export async function request(url, { key, headers, ...options } = {}) {
  const response = await fetch(url, { ...options, headers: { ...authorization(key), ...headers } }).catch(() => {
    throw noAnswer();
  });
  if (!response.ok) throw refusal(response.status, await response.text());
  return response;
}

export const get = async (url, query = {}) => (await request(withQuery(url, query))).json();

/** A string is sent as YAML, and anything else as JSON. */
export async function post(url, body = {}, headers = {}) {
  const isText = typeof body === "string";
  const response = await request(url, {
    method: "POST",
    body: isText ? body : JSON.stringify(body),
    headers: { "Content-Type": isText ? "application/yaml" : "application/json", ...headers },
  });
  return response.status === 204 ? null : response.json();
}

/** Follow a list's pages until `most` items have passed `keep`. */
export async function list(url, query = {}, { most = Infinity, keep } = {}) {
  const items = [];
  const limit = keep ? 1000 : Math.min(most, 1000);
  for (let after = query.after; ;) {
    const page = await get(url, { ...query, after, limit });
    items.push(...page.data.filter(keep ?? Boolean));
    const hasMore = page.has_more || items.length > most;
    if (!page.has_more || items.length >= most) return { items: items.slice(0, most), hasMore };
    after = page.data.at(-1).id;
  }
}

/** Null for something that has been deleted. */
export const getIfThere = (url) => get(url).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

/** Unlike fetch, XMLHttpRequest tells how much of a body has been sent. */
export function upload(url, form, onProgress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", url);
    for (const [name, value] of Object.entries(authorization())) call.setRequestHeader(name, value);
    call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    call.onerror = () => reject(noAnswer());
    call.onload = () => {
      if (call.status < 300) resolve(JSON.parse(call.responseText));
      else reject(refusal(call.status, call.responseText));
    };
    call.send(form);
  });
}
