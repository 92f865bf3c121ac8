import { batchResults, followBatch, sendBatch } from "./batches.js";
import { Follower } from "./follower.js";
import { type Options, pathOf, type Query, type Request, randomKey, Transport, TurnbookError } from "./transport.js";
import type {
  Approval,
  Batch,
  BatchRequest,
  BatchResult,
  Call,
  LedgerEvent,
  Schemas,
  Session,
  SessionFilter,
  Tool,
  Turn,
  TurnRef,
  TurnRequest,
  Update,
} from "./types.js";

const longestWait = { wait: 60, until: "idle" };
const newKey = (key: string = randomKey()): Record<string, string> => ({ "Idempotency-Key": key });
const turnPath = (turn: TurnRef, ...below: string[]): string =>
  pathOf("sessions", turn.session_id, "turns", turn.id, ...below);
const hasEndedOrWaits = (turn: Turn): boolean => !["scheduled", "queued", "running"].includes(turn.status);
const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof TurnbookError && statuses.includes(error.status);

function sendRequest(sessionId: string, { idempotency_key, ...body }: TurnRequest): Request {
  return { method: "POST", path: pathOf("sessions", sessionId, "turns"), body, headers: newKey(idempotency_key) };
}

/** A client of one deployment. It makes idempotency keys, retries what is safe to repeat, and resumes streams. */
export class Turnbook {
  readonly #options: Options;
  readonly #transport: Transport;

  constructor(options: Options = {}) {
    this.#options = options;
    this.#transport = new Transport(options);
  }

  /** A client like this one but for some options, such as a `signal` or a `tenant`. */
  with(options: Options): Turnbook {
    return new Turnbook({ ...this.#options, ...options });
  }

  /** Calls a route that has no method of its own. A POST is not retried, since it might act twice. */
  request<T = unknown>(method: string, path: string, body?: unknown): Promise<T> {
    return this.#transport.json({ method, path, body, once: method.toUpperCase() === "POST" });
  }

  /** Yields every item of every page of a list. */
  list<T>(path: string, query: Query = {}): AsyncGenerator<T> {
    return this.#pages(path, { limit: 100, ...query }, "cursor");
  }

  async *#pages<T>(path: string, first: Query, cursor: string): AsyncGenerator<T> {
    for (let query = first; ; ) {
      const page = await this.#transport.json<{ data: T[]; next_cursor: string | null }>({ path, query });
      yield* page.data;
      if (!page.next_cursor) return;
      query = { ...query, [cursor]: page.next_cursor };
    }
  }

  /** Opens a session, or returns it if it is open with the same options. Without an id, it makes one up. */
  openSession(options: Schemas["SessionRequest"]): Promise<Session> {
    const body = { ...options, id: options.id ?? `sess_${randomKey()}` };
    return this.#transport.json({ method: "POST", path: "/v1/sessions", body });
  }

  session(id: string): Promise<Session> {
    return this.#transport.json({ path: pathOf("sessions", id) });
  }

  /** Lists an end user's sessions, or everyone's, newest first. */
  sessions(user?: string): AsyncGenerator<Session> {
    return this.list("/v1/sessions", { user });
  }

  /** Lists the sessions that match every filter, newest first. */
  findSessions({ metadata = {}, from, to, ...rest }: SessionFilter): AsyncGenerator<Session> {
    const values = Object.entries(metadata).map(([key, value]) => [`metadata.${key}`, String(value)]);
    const period = { from: from?.toISOString(), to: to?.toISOString() };
    return this.list("/v1/sessions", { ...rest, ...period, ...Object.fromEntries(values) });
  }

  /** Changes a session's title or metadata. Metadata is merged key by key, and `null` removes a key. */
  updateSession(id: string, patch: Schemas["SessionUpdateRequest"]): Promise<Session> {
    return this.#transport.json({ method: "PATCH", path: pathOf("sessions", id), body: patch });
  }

  /** Has an end user's sessions purged, and their id taken out of the bill. Repeat it until `purged` is true. */
  eraseUser(user: string): Promise<Schemas["ErasedUser"]> {
    return this.#transport.json({ method: "DELETE", path: pathOf("users", user) });
  }

  deleteSession(id: string): Promise<Schemas["DeletedSession"]> {
    return this.#transport.json({ method: "DELETE", path: pathOf("sessions", id) });
  }

  /** Makes a credential for one session, to give to a browser. */
  createToken(sessionId: string, options: Schemas["TokenRequest"] = {}): Promise<Schemas["Token"]> {
    return this.#transport.json({ method: "POST", path: pathOf("sessions", sessionId, "tokens"), body: options });
  }

  /** Lists a session's events so far. */
  events(sessionId: string, after = 0): AsyncGenerator<LedgerEvent> {
    return this.#pages(pathOf("sessions", sessionId, "events"), { after, limit: 1000 }, "after");
  }

  /** Returns once a turn is accepted. From then on it will end, whatever happens to this process. */
  send(sessionId: string, request: TurnRequest): Promise<Turn> {
    return this.#transport.json(sendRequest(sessionId, request));
  }

  /** `send` and then `wait`. A turn that fails is no error: see its status. */
  async run(sessionId: string, request: TurnRequest): Promise<Turn> {
    const turn = await this.#transport.json<Turn>({ ...sendRequest(sessionId, request), query: longestWait });
    return hasEndedOrWaits(turn) ? turn : this.wait(turn);
  }

  /** Returns a turn once it has ended, or waits for a person, a client or an async tool. */
  async wait(ref: TurnRef): Promise<Turn> {
    for (let lastNews = Date.now(); ; ) {
      const asked = Date.now();
      const turn = await this.#transport.json<Turn>({ path: turnPath(ref), query: longestWait });
      if (hasEndedOrWaits(turn)) return turn;
      // A quick answer means that nothing runs. After a long one, the turn may end at any moment.
      if (Date.now() - asked > 5000) lastNews = Date.now();
      await this.#transport.pauseWhileQuiet(lastNews);
    }
  }

  turn(ref: TurnRef): Promise<Turn> {
    return this.#transport.json({ path: turnPath(ref) });
  }

  /** Lists a session's turns, oldest first. */
  turns(sessionId: string): AsyncGenerator<Turn> {
    return this.list(pathOf("sessions", sessionId, "turns"));
  }

  /** Lists what a turn has sent to its model, step by step. It needs the scope `admin`. */
  modelRequests(ref: TurnRef): AsyncGenerator<Schemas["ModelStep"]> {
    return this.list(turnPath(ref, "requests"));
  }

  /** Ends a turn. One that has ended stays as it is. */
  cancel(ref: TurnRef): Promise<Turn> {
    return this.#transport.json({ method: "POST", path: turnPath(ref, "cancel") });
  }

  /** Sends a turn, and yields its events and text until it ends or waits. The first event has the turn's id. */
  stream(sessionId: string, request: TurnRequest): AsyncGenerator<Update> {
    const send = sendRequest(sessionId, request);
    const follower = new Follower(this.#transport, 0, true);
    let wasWaiting = false;
    return follower.follow(async () => {
      if (!follower.turnId) return send;
      // Only a stream that began after the turn was seen waiting is sure to have had all its events.
      if (wasWaiting && follower.isCaughtUp) return undefined;
      const ref = { session_id: sessionId, id: follower.turnId };
      wasWaiting = (await this.turn(ref)).status === "waiting";
      return { path: turnPath(ref, "events") };
    });
  }

  /** Yields a turn through its waits, until it ends. Text comes as it is written if the turn was sent with `stream`. */
  followTurn(ref: TurnRef, after = 0): AsyncGenerator<Update> {
    return new Follower(this.#transport, after, true).follow(async () => ({ path: turnPath(ref, "events") }));
  }

  /** Yields what happens in a session after an event, for as long as you read. */
  follow(sessionId: string, after = 0): AsyncGenerator<Update> {
    const request = { path: pathOf("sessions", sessionId, "events") };
    return new Follower(this.#transport, after, false).follow(async () => request);
  }

  /** Lists what waits for a person, longest wait first. */
  approvals(): AsyncGenerator<Approval> {
    return this.list("/v1/approvals");
  }

  /** Allows or denies a call as it is here. An allow is refused if the call has changed. Set `arguments` to edit it. */
  answer(
    sessionId: string,
    call: Pick<Call, "call_id" | "arguments" | "revision">,
    answer: Schemas["ApprovalRequest"],
  ): Promise<Schemas["ApprovalResolved"]> {
    const isEdited = (call.revision ?? 1) > 1;
    const body = { revision: call.revision, ...(isEdited && { arguments: call.arguments }), ...answer };
    const path = pathOf("sessions", sessionId, "calls", call.call_id, "approval");
    return this.#transport.json({ method: "POST", path, body, headers: newKey() });
  }

  /** Gives the result of a client tool or an async tool, or says how an unknown call ended. */
  postResult(sessionId: string, callId: string, result: Schemas["ResultRequest"]): Promise<Schemas["PostedResult"]> {
    const path = pathOf("sessions", sessionId, "calls", callId, "result");
    return this.#transport.json({ method: "POST", path, body: { ...result, output: result.output ?? "" } });
  }

  /** Runs a turn's client tools until it has ended, or waits only for something else. A round's calls run at once. */
  async serveTools(ref: TurnRef, tools: Record<string, Tool>): Promise<Turn> {
    for (;;) {
      const turn = await this.wait(ref);
      const calls = turn.pending.filter(
        (call) => call.kind === "result" && call.runner === "client" && Object.hasOwn(tools, call.name),
      );
      if (calls.length === 0) return turn;
      await Promise.all(calls.map((call) => this.#serve(turn.session_id, call, tools[call.name] as Tool)));
    }
  }

  async #serve(sessionId: string, call: Call, tool: Tool): Promise<void> {
    let result: Schemas["ResultRequest"];
    try {
      result = { output: await tool(call.arguments as never, call) };
    } catch (error) {
      this.#options.signal?.throwIfAborted();
      result = { output: error instanceof Error ? error.message : String(error), is_error: true };
    }
    // The tool has run, so its result is posted even if the signal has fired since.
    const post = (posted: Schemas["ResultRequest"]): Promise<unknown> =>
      this.with({ signal: undefined }).postResult(sessionId, call.call_id, posted);
    await post(result)
      .catch((error) => {
        // JSON.stringify throws a TypeError for what it cannot write.
        if (!(error instanceof TypeError || hasStatus(error, 413, 422))) throw error;
        return post({
          output: `The tool ran, but its output could not be delivered: ${error.message}`,
          is_error: true,
        });
      })
      .catch((error) => {
        // A conflict means that the call has already ended some other way.
        if (!hasStatus(error, 409)) throw error;
      });
  }

  /** Sends any number of items, in as many requests as they need. With the same `id`, no item runs twice. */
  sendBatch(request: BatchRequest): Promise<Batch> {
    return sendBatch(this.#transport, request);
  }

  batch(id: string): Promise<Batch> {
    return this.#transport.json({ path: pathOf("batches", id) });
  }

  /** Lists batches, newest first. */
  batches(): AsyncGenerator<Batch> {
    return this.list("/v1/batches");
  }

  /** Yields a batch now, and whenever its counts have changed, until it has ended. */
  followBatch(id: string): AsyncGenerator<Batch> {
    return followBatch(this.#transport, id);
  }

  /** Yields the items that have a status, or all of them, in the order of their keys. */
  batchResults(id: string, status?: BatchResult["status"]): AsyncGenerator<BatchResult> {
    return batchResults(this.#transport, id, status);
  }

  /** Gives each failed item another attempt, in its own session. */
  retryBatch(id: string): Promise<Batch> {
    return this.#transport.json({ method: "POST", path: pathOf("batches", id, "retry"), headers: newKey() });
  }

  /** Has every item cancelled that has not ended. `followBatch` shows when that is done. */
  cancelBatch(id: string): Promise<Batch> {
    return this.#transport.json({ method: "POST", path: pathOf("batches", id, "cancel") });
  }
}
