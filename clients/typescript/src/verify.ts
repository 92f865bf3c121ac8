import { Webhook } from "standardwebhooks";
import { hex } from "./transport.js";
import type { Notification, Schemas } from "./types.js";

/** A request's headers, as fetch or as Node's http module has them. */
export type RequestHeaders = Headers | Record<string, string | string[] | undefined>;

/** A request was not signed with the secret, has been changed, or is over five minutes old. */
export class VerificationError extends Error {
  override name = "VerificationError";
}

/** Whom a tool's request is for, and who approved it. */
export interface ToolCaller {
  tenant: string;
  session_id: string;
  /** Use it as the idempotency key of the side effect. */
  call_id: string;
  user: string | null;
  approved_by: Schemas["Author"][];
}

function verified(secret: string, headers: RequestHeaders, body: string | Uint8Array): Record<string, string> {
  const pairs = typeof headers.get === "function" ? [...(headers as Headers)] : Object.entries(headers);
  const byName = Object.fromEntries(pairs.map(([name, value]) => [name.toLowerCase(), String(value ?? "")]));
  const webhook = new Webhook(secret.trim());
  try {
    webhook.verify(body, byName, { jsonParse: false });
  } catch (cause) {
    throw new VerificationError(`the request is not Turnbook's: ${(cause as Error).message}`, { cause });
  }
  return byName;
}

/** Checks a webhook's signature, and returns its notification. `body` must be the bytes as they came. */
export function verifyNotification(secret: string, headers: RequestHeaders, body: string | Uint8Array): Notification {
  verified(secret, headers, body);
  return JSON.parse(typeof body === "string" ? body : new TextDecoder().decode(body));
}

/** Checks a request to an HTTP tool that has a `secret`. `url` is the whole URL as Turnbook sent it. */
export async function verifyToolRequest(
  secret: string,
  request: { method: string; url: string; headers: RequestHeaders; body: string | Uint8Array },
): Promise<ToolCaller> {
  const headers = verified(secret, request.headers, request.body);
  const identity = ["tenant", "session", "call", "user", "approved-by"].map(
    (name) => headers[`turnbook-${name}`] ?? "",
  );
  const lines = new TextEncoder().encode([request.method, request.url, ...identity].join("\n"));
  const hash = hex(new Uint8Array(await crypto.subtle.digest("SHA-256", lines)));
  if (headers["webhook-id"] !== `req_${hash}`) {
    throw new VerificationError("the request's method, URL or identity differs from what was signed");
  }
  const [tenant = "", session_id = "", call_id = "", user, approvedBy] = identity;
  const approved_by = JSON.parse(approvedBy || "[]");
  return { tenant, session_id, call_id, user: user ? decodeURIComponent(user) : null, approved_by };
}
