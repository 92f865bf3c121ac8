// The parts of the API's answers that the console reads. They are for the type checker only.

interface JSON { rawJSON?(text: string): unknown }

type Page<T> = { data: T[]; next_cursor: string | null };
type Failure = { code: string; message: string };
type Usage = {
  status: string; input_tokens: number | null; output_tokens: number | null;
  cache_read_tokens: number | null; cache_write_tokens: number | null; cost_usd: string | null;
  priced_cost_usd?: string;
};
type Caller = { id: string; kind: string; tenant: string; scopes: string[]; name?: string; session_id?: string | null };
type Key = {
  id: string; key?: string; name: string | null; scopes: string[]; status: string;
  created_at: string; expires_at: string | null;
};
type Session = {
  id: string;
  agent: string;
  user: string | null;
  title: string | null;
  metadata: Record<string, unknown>;
  parent_id?: string;
  status: string;
  usage: Usage;
  last_seq: number;
  updated_at: string;
};
type Pending = {
  call_id: string; kind: string; name: string; title?: string; runner: string; arguments: unknown; expires_at: string;
  options?: { id: string; name: string; kind: string }[];
  revision?: number; approvers?: number; editable?: string[]; over_limit?: string; votes?: Outcome[];
  reason?: string; unknown_at?: string;
};
type Allowance = { per: string; max: string; used: string | null; left: string | null; resets_at: string | null };
type Limits = {
  data: (Allowance & { tool: string; sum: string | null; period: string | null; then: string })[];
  budgets: (Allowance & { strict: boolean })[];
};
type Approval = Pending & { session_id: string; agent: string; user: string | null };
/** How a question about a call ended: an approval's decision, or a call's result. */
type Outcome = {
  decision?: string; cause?: string; reason?: string; option_id?: string; remember?: boolean; votes_needed?: number;
  outcome?: string; output?: string; late?: boolean;
  actor?: string; key_id?: string;
};
type Batch = {
  id: string; agent: string; status: string; usage: Usage; created_at: string;
  counts: Record<"total" | "waiting" | "completed" | "failed" | "cancelled", number>;
};
type Schedule = {
  name: string; cron: string; timezone: string; agent: string; next_run_at: string | null;
  last_run: { at: string; session_id: string; error?: string } | null;
};
type Turn = {
  id: string;
  session_id: string;
  kind: string;
  first_seq: number;
  created_at: string;
  run_at?: string;
  started_at: string | null;
  ended_at: string | null;
  error: Failure | null;
  batch?: { id: string };
  status: string;
  pending: Pending[];
  last_error: Failure | null;
  next_attempt_at: string | null;
  last_heard_at: string | null;
  recoveries: number;
};
type Part = { type: string; text?: string; media_type?: string; data?: string; name?: string };
type SentMessage = { role: string; content: Part[]; tool_calls?: { name: string; arguments: unknown; output: string }[] };
type ModelStep = {
  step: number; seq: number; answered: boolean; model: string; instructions: string;
  tools: unknown[]; messages: SentMessage[];
};
type Undelivered = {
  id: string; target: string; session_id: string | null; notifications: { type: string }[];
  attempts: number; last_error: string; gave_up_at: string;
};
type Delta = { message_id: string; attempt: number; offset: number; text: string };
type LedgerEvent = { seq: number; type: string; time: string; turn_id?: string; data: any };
type Total = Usage & { turns: number; turns_pending: number; turns_unknown: number };
type Group = Total & { day: string | null; agent: string | null; model: string | null };
type UsageReport = { data: Group[]; total: Total };
type Agent = { name: string; provider: string; model?: string; source: string; tools?: string[] };
type Provider = {
  name: string;
  kind: string;
  capabilities: { hosted_loop: boolean; child_process: boolean };
  health?: { status: string; error: string | null; checked_at: string | null };
  check?: { status: string; detail: string | null; checked_at: string | null };
};
type MCPServer = {
  name: string; status: string; error: string | null; warnings: string[]; tools: { name: string }[];
  checked_at: string | null;
};

type Child = Node | string | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | undefined | ((event: any) => unknown)>;
