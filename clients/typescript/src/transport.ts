const maxTries = 5;
const firstPauseMs = 200;
const maxPauseMs = 5_000;
/** Longer than any wait, or any silence in a stream, so only a dead connection reaches it. */
const silenceMs = 90_000;

export interface Options {
  /** Includes the stage's prefix, if there is one. The default is TURNBOOK_URL, or where `turnbook serve` listens. */
  url?: string;
  /** An operator key, a tenant key or a session token. The default is TURNBOOK_API_KEY. A function is asked each time. */
  key?: string | (() => string | Promise<string>);
  /** The tenant that an operator key acts for. */
  tenant?: string;
  /** Ends every request and wait of this client. The turns go on. */
  signal?: AbortSignal;
  fetch?: typeof fetch;
}

/** The server's refusal of a request. */
export class TurnbookError extends Error {
  override name = "TurnbookError";

  constructor(
    readonly status: number,
    /** Stable, such as session_busy. Empty if the answer was not Turnbook's. */
    readonly code: string,
    detail: string,
    readonly retryAfterMs = 0,
  ) {
    super(detail);
  }
}

/** A request got no whole answer. It may have taken effect. */
export class UnreachableError extends Error {
  override name = "UnreachableError";
}

export type Query = Record<string, string | number | undefined>;

export interface Request {
  method?: string;
  path: string;
  query?: Query;
  body?: unknown;
  headers?: Record<string, string>;
  /** Turns retries off, for a request that is not safe to repeat. */
  once?: boolean;
}

const isOverloaded = (error: unknown): boolean => error instanceof TurnbookError && error.code === "overloaded";

/** A 429 without a code is a gateway's throttle. */
export function isRetryable(error: unknown): boolean {
  if (!(error instanceof TurnbookError)) return error instanceof UnreachableError;
  return error.status >= 500 || isOverloaded(error) || (error.status === 429 && error.code === "");
}

/** Unlike crypto.randomUUID, this also works on a page that is served over plain HTTP. */
export const randomKey = (): string => hex(crypto.getRandomValues(new Uint8Array(16)));

export const hex = (bytes: Uint8Array): string =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

export function pathOf(...segments: string[]): string {
  // A URL parser would take these for steps in the path, and the request would reach another route.
  if (segments.some((segment) => /^\.{0,2}$/.test(segment))) throw new TypeError('an id cannot be "", "." or ".."');
  return `/v1/${segments.map(encodeURIComponent).join("/")}`;
}

function environment(name: string): string | undefined {
  const { process } = globalThis as { process?: { env?: Record<string, string | undefined> } };
  return process?.env?.[name]?.trim() || undefined;
}

export class Transport {
  readonly #url: string;
  readonly #key: NonNullable<Options["key"]>;
  readonly #options: Options;

  constructor(options: Options) {
    this.#options = options;
    this.#url = (options.url ?? environment("TURNBOOK_URL") ?? "http://127.0.0.1:8787").trim().replace(/\/+$/, "");
    this.#key = options.key ?? environment("TURNBOOK_API_KEY") ?? "";
    if (!/^(https?:\/\/|\/|$)/i.test(this.#url)) throw new TypeError("write the URL in full, with http:// or https://");
    if (!this.#key) throw new TypeError("there is no key; pass one, or set TURNBOOK_API_KEY");
  }

  /** Sends a request, with retries, and parses its answer. */
  async json<T>(request: Request): Promise<T> {
    for (let failures = 0; ; failures++) {
      try {
        let text = "";
        for await (const piece of this.read(request)) text += piece;
        return this.#parse(text);
      } catch (error) {
        // A server that is overloaded has stored nothing.
        if (request.once && !isOverloaded(error)) throw error;
        await this.pauseOrThrow(error, failures);
      }
    }
  }

  #parse<T>(text: string): T {
    try {
      return JSON.parse(text);
    } catch {
      throw new TurnbookError(200, "", `${this.#url} did not answer as Turnbook does; check the URL`);
    }
  }

  /** Sends a request once, and yields its answer's text as it comes. */
  async *read(request: Request): AsyncGenerator<string> {
    const ending = new AbortController();
    const { signal } = this.#options;
    const init = await this.#init(request, signal ? AbortSignal.any([signal, ending.signal]) : ending.signal);
    const orTimeOut = async <T>(step: Promise<T>): Promise<T> => {
      const timer = setTimeout(() => ending.abort(), silenceMs);
      try {
        return await step;
      } catch (cause) {
        signal?.throwIfAborted();
        throw new UnreachableError(`no whole answer from ${this.#url}; check that it is running, and the URL`, {
          cause,
        });
      } finally {
        clearTimeout(timer);
      }
    };
    try {
      const response = await orTimeOut((this.#options.fetch ?? fetch)(this.#addressOf(request), init));
      if (!response.ok) throw await orTimeOut(this.#refusalOf(response));
      const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      while (reader) {
        const { done, value } = await orTimeOut(reader.read());
        if (done) return;
        yield value;
      }
    } finally {
      ending.abort();
    }
  }

  #addressOf({ path, query = {} }: Request): string {
    const given = Object.entries(query).filter(([, value]) => value !== undefined);
    const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
    return this.#url + path + (search && `?${search}`);
  }

  async #init({ method, body, headers }: Request, signal: AbortSignal): Promise<RequestInit> {
    const key = (typeof this.#key === "function" ? await this.#key() : this.#key).trim();
    // fetch's own error would quote the key.
    if (!/^[ -~]+$/.test(key))
      throw new TypeError("the key holds a line break or an odd character; pass the key alone");
    const { tenant } = this.#options;
    return {
      method,
      signal,
      redirect: "manual",
      body: body === undefined ? undefined : JSON.stringify(body),
      headers: new Headers({
        ...headers,
        ...(tenant && { "Turnbook-Tenant": tenant }),
        "Content-Type": "application/json",
        Authorization: `Bearer ${key}`,
      }),
    };
  }

  async #refusalOf(response: Response): Promise<TurnbookError> {
    const problem = await response.json().catch(() => null);
    const retryAfterMs = 1000 * Number(response.headers.get("Retry-After")) || 0;
    if (typeof problem?.code === "string") {
      return new TurnbookError(response.status, problem.code, problem.detail, retryAfterMs);
    }
    const detail = `${this.#url} answered ${response.status}, and not as Turnbook does; check the URL and its stage prefix`;
    return new TurnbookError(response.status, "", detail, retryAfterMs);
  }

  /** Waits before the next try, or throws if there is to be none. */
  async pauseOrThrow(error: unknown, failures: number, { forever = false } = {}): Promise<void> {
    if (!isRetryable(error) || (!forever && failures + 1 >= maxTries)) throw error;
    const longest = Math.min(maxPauseMs, firstPauseMs * 2 ** failures);
    const asked = error instanceof TurnbookError ? error.retryAfterMs : 0;
    await this.#sleep(asked + (longest * (1 + Math.random())) / 2);
  }

  /** Waits before asking again for news. It adds at most a tenth to the time since there was any. */
  pauseWhileQuiet(lastNews: number): Promise<void> {
    return this.#sleep(Math.min(maxPauseMs, Math.max(firstPauseMs / 2, (Date.now() - lastNews) / 10)));
  }

  async #sleep(ms: number): Promise<void> {
    const { signal } = this.#options;
    signal?.throwIfAborted();
    await new Promise<void>((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", wake);
        resolve();
      };
      const timer = setTimeout(wake, ms);
      signal?.addEventListener("abort", wake);
    });
    signal?.throwIfAborted();
  }
}
