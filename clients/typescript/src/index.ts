export { Turnbook } from "./client.js";
export type { paths } from "./schema.js";
export { type Options, TurnbookError, UnreachableError } from "./transport.js";
export type * from "./types.js";
export {
  type RequestHeaders,
  type ToolCaller,
  VerificationError,
  verifyNotification,
  verifyToolRequest,
} from "./verify.js";
