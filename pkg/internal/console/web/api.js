// Calls to the API.
"use strict";

/** The page's own path is the API's prefix, with or without a slash at its end. */
const apiBase = location.origin + location.pathname.replace(/\/$/, "") + "/v1/";

const account = {
  key: sessionStorage.getItem("key") ?? "",
  tenant: sessionStorage.getItem("tenant") ?? "",
  /** @type {Caller} */
  caller: { id: "", kind: "", tenant: "", scopes: [] },
};

/** @param {string} scope */
const may = (scope) => account.caller.scopes.includes(scope);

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

/** Keeps each number as it was written, since a person approves exactly that. @param {string} text */
function parseExactly(text) {
  return JSON.parse(text, /** @param {{source?: string}} [context] */ (_, value, context) =>
    typeof value === "number" && context?.source && context.source !== String(value) ? JSON.rawJSON?.(context.source) : value);
}

/** @param {string} path @param {RequestInit & {headers?: Record<string, string>}} options */
async function request(path, options) {
  const key = account.key;
  const headers = { Authorization: "Bearer " + key, ...(account.tenant && { "Turnbook-Tenant": account.tenant }), ...options.headers };
  const response = await fetch(apiBase + path, { ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Refusal(0, "The server cannot be reached.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const refusal = new Refusal(response.status, problem.detail ?? `The server answered ${response.status}.`, problem.code);
  // A late refusal of an earlier key says nothing about the present one.
  if (response.status === 401 && account.caller.kind && key === account.key) signOut(refusal.message);
  throw refusal;
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
const get = async (path, signal) => parseExactly(await (await request(path, { signal })).text());

/** @param {string} path @param {object} [body] @param {Record<string, string>} [headers] */
const post = async (path, body, headers) => (await request(path, { method: "POST", body: JSON.stringify(body), headers })).json();

/** Reads pages until it has count items. @template T @param {string} path @param {AbortSignal} signal @returns {Promise<Page<T>>} */
async function getUpTo(path, signal, count = 1000) {
  /** @type {Page<T>} */
  const all = { data: [], next_cursor: "" };
  while (all.next_cursor !== null && all.data.length < count) {
    /** @type {Page<T>} */
    const page = await get(`${path}?limit=${Math.min(100, count - all.data.length)}&cursor=${encodeURIComponent(all.next_cursor)}`, signal);
    all.data.push(...page.data);
    all.next_cursor = page.next_cursor;
  }
  return all;
}

/** @param {string} id */
const sessionPath = (id) => "sessions/" + encodeURIComponent(id);

/** The highest bound that the API takes for a page of events. */
const afterLastSeq = 2 ** 40;

/**
 * @param {string} sessionID
 * @param {number} before
 * @param {number} limit
 * @param {AbortSignal} signal
 * @returns {Promise<Page<LedgerEvent> & {has_more_before: boolean}>}
 */
function getEventsBefore(sessionID, before, limit, signal) {
  return get(`${sessionPath(sessionID)}/events?limit=${limit}&before=${before}`, signal);
}

const randomID = () => Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Waits for a time, and then until the page is in sight, since on AWS every request is paid for. @param {number} ms */
async function pause(ms) {
  await new Promise((done) => setTimeout(done, ms));
  while (document.hidden) await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
}

/** Yields the frames of one connection to a session's stream. @param {string} id @param {number} after @param {AbortSignal} signal */
async function* readFrames(id, after, signal) {
  const response = await request(`${sessionPath(id)}/events?after=${after}`, { signal, headers: { Accept: "text/event-stream" } });
  yield { name: "open", data: null };
  const reader = /** @type {ReadableStream<BufferSource>} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    rest += chunk.value;
    if (!chunk.value.includes("\n")) continue;
    const frames = rest.split("\n\n");
    rest = frames.pop() ?? "";
    for (const frame of frames) {
      const field = (/** @type {string} */ name) => frame.split("\n").find((line) => line.startsWith(name))?.slice(name.length);
      const data = field("data: ");
      if (data) yield { name: field("event: "), data: parseExactly(data) };
    }
  }
}

/** @param {string} path @param {string} name */
async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path, {})).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
