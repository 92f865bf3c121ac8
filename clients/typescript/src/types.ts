import type { components } from "./schema.js";

/** Every type of the HTTP API, by its name in the OpenAPI document. */
export type Schemas = components["schemas"];

export type Approval = Schemas["Approval"];
export type Batch = Schemas["Batch"];
export type BatchRequest = Schemas["BatchRequest"];
export type BatchResult = Schemas["BatchResult"];
export type LedgerEvent = Schemas["Event"];
export type Notification = Schemas["Notification"];
export type Part = Schemas["Part"];
export type Session = Schemas["Session"];
export type Turn = Schemas["Turn"];

/** A tool call that waits for someone. */
export type Call = Schemas["Pending"];

/** Which sessions are wanted. `from` and `to` bound when one was opened, and `to` is left out. */
export interface SessionFilter {
  user?: string;
  agent?: string;
  status?: "idle" | "running" | "waiting";
  from?: Date;
  to?: Date;
  metadata?: Record<string, string | number | boolean>;
}

/** Enough of a turn to find it. */
export type TurnRef = Pick<Turn, "id" | "session_id">;

export type TurnRequest = Schemas["TurnRequest"] & {
  /** Made up if absent. Set it if your own process may repeat the request after a crash. */
  idempotency_key?: string;
};

/** The next event, the next piece of the agent's text, or both. */
export interface Update {
  /** Absent for text that is still being written. */
  event?: LedgerEvent;
  /** Continues the agent's message. With a message event, it is whatever of that had not been given yet. */
  text: string;
  /** The text given so far for this message came from a failed attempt, and `text` replaces it. */
  anew: boolean;
}

/**
 * Runs a client tool. The model is told what it returns or throws. If the process dies before the result is posted,
 * the call is offered again, so use `call.call_id` as the idempotency key of any side effect.
 */
export type Tool = (args: never, call: Call) => unknown;
