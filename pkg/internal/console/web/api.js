// Calls to the API. The scripts are joined in the order of their names, so this one must stay first.
"use strict";

/** The page's own path is the API's prefix, with or without a slash at its end. */
const apiBase = location.origin + location.pathname.replace(/\/$/, "") + "/v1/";

/** @type {Caller} */
const nobody = { id: "", kind: "", tenant: "", scopes: [] };

const account = {
  key: sessionStorage.getItem("key") ?? "",
  /** The tenant that the operator has chosen, if any. */
  tenant: sessionStorage.getItem("tenant") ?? "",
  caller: nobody,
};

/** @param {string} scope */
const may = (scope) => account.caller.scopes.includes(scope);

/** A session token has its scopes in one session only. */
const isToken = () => account.caller.kind === "session_token";

/** Longer than anything that the console asks the server to wait for. */
const answerTimeoutMS = 60_000;

/** A request that failed. */
class Refusal extends Error {
  /**
   * @param {number} status It is 0 if no answer came.
   * @param {string} detail
   */
  constructor(status, detail, code = "") {
    super(detail);
    this.status = status;
    this.code = code;
  }

  /** Whether asking again would get the same answer. */
  get final() {
    return this.status >= 400 && this.status < 500 && this.status !== 429;
  }
}

/**
 * Parses JSON without rounding its numbers, since a person must see exactly what they approve.
 * @param {string} text
 */
function parseExactly(text) {
  return JSON.parse(text, /** @param {{source?: string}} [context] */ (_, value, context) => {
    const source = context?.source;
    const wouldChange = typeof value === "number" && source && source !== String(value);
    return wouldChange ? JSON.rawJSON?.(source) : value;
  });
}

/**
 * @param {string} path
 * @param {Omit<RequestInit, "headers"> & {headers?: Record<string, string>}} options
 */
async function request(path, options) {
  const key = account.key;
  /** @type {Record<string, string>} */
  const headers = { Authorization: "Bearer " + key, ...options.headers };
  if (account.tenant) headers["Turnbook-Tenant"] = account.tenant;
  const response = await fetch(apiBase + path, { ...options, headers }).catch((error) => {
    if (error.name === "TimeoutError") throw new Refusal(0, "The server gave no answer for a minute.");
    throw options.signal?.aborted ? error : new Refusal(0, "The server cannot be reached.");
  });
  if (response.ok) return response;

  const { detail, code } = await response.json().catch(() => ({}));
  const refusal = new Refusal(response.status, detail ?? `The server answered ${response.status}.`, code);
  // A late refusal of an earlier key says nothing about the present one.
  if (response.status === 401 && account.caller.kind && key === account.key) signOut(refusal.message);
  throw refusal;
}

/**
 * @template T
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
async function get(path, signal) {
  const response = await request(path, { signal });
  return parseExactly(await response.text());
}

/**
 * @param {"POST" | "PATCH" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 * @param {Record<string, string>} [headers]
 */
async function change(method, path, body, headers) {
  const signal = AbortSignal.timeout(answerTimeoutMS);
  const response = await request(path, { method, body: JSON.stringify(body), headers, signal });
  return response.json();
}

/** @type {(path: string, body?: object, headers?: Record<string, string>) => Promise<any>} */
const post = (path, body, headers) => change("POST", path, body, headers);

/**
 * Reads the pages of a list until it has count items. A search may give empty pages, so it reads only so many.
 * @template T
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<Page<T>>}
 */
async function getUpTo(path, signal, count = 1000) {
  /** @type {Page<T>} */
  const all = { data: [], next_cursor: "" };
  const start = path + (path.includes("?") ? "&" : "?");
  for (let pages = 0; all.next_cursor !== null && all.data.length < count && pages < count / 5; pages++) {
    const limit = Math.min(100, count - all.data.length);
    /** @type {Page<T>} */
    const page = await get(`${start}limit=${limit}&cursor=${encodeURIComponent(all.next_cursor)}`, signal);
    all.data.push(...page.data);
    all.next_cursor = page.next_cursor;
  }
  return all;
}

/** @param {string} id */
const sessionPath = (id) => "sessions/" + encodeURIComponent(id);

/** @param {{session_id: string, id: string}} turn */
const turnPath = ({ session_id, id }) => `${sessionPath(session_id)}/turns/${encodeURIComponent(id)}`;

/**
 * Saves an answer as a file. A plain link would not send the key.
 * @param {string} path
 * @param {string} name
 */
async function download(path, name) {
  const response = await request(path, {});
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
