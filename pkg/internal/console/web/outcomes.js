// How a question about a call ended: finding it out, and putting it in words.

/** @type {Record<string, string | undefined>} */
const causeWords = {
  expired: "nobody answered in time",
  cancelled: "its turn was cancelled",
  agent_exited: "the agent ended its turn or exited",
  policy: "of the session’s policy",
};

/**
 * An actor is only what the caller said, so the key is named too.
 * @param {Outcome} outcome
 */
function authorOf({ actor, key_id }) {
  const key = { operator: "the operator key", check: "the tool’s check" }[key_id ?? ""] ?? key_id;
  return actor ? `${visible(actor)} (${key})` : key;
}

/** @param {Outcome} ended */
function describeOutcome(ended) {
  const author = authorOf(ended);
  if (!ended.decision) {
    const result = author ? `Reported by ${author} as ${ended.outcome}` : `Ended as ${ended.outcome}`;
    return ended.output ? `${result}: ${visible(ended.output.slice(0, 300))}` : result;
  }
  let text = ended.decision === "allow" ? "Allowed" : "Denied";
  text += author ? ` by ${author}` : ` because ${causeWords[ended.cause ?? ""] ?? ended.cause}`;
  if (ended.option_id) text += `, with the option ${visible(ended.option_id)}`;
  if (ended.remember) text += ", for every call of this tool in the session";
  return ended.reason ? `${text}: ${visible(ended.reason)}` : text;
}

/**
 * What it takes to look an unknown call up in its tool's own system.
 * @param {Pending} call
 */
function unknownCallFacts({ call_id, reason, unknown_at }) {
  return h("p", "muted",
    "Call ", h("code", {}, call_id), unknown_at && [", unknown since ", timeOf(unknown_at, true)], ". ", reason);
}

/** @param {Outcome} ended */
function outcomeBadge({ decision, outcome }) {
  if (decision === "allow") return badge("ok", "allowed");
  return badge(decision ? "denied" : outcome ?? "unknown");
}

/**
 * Looks for the outcome in the session's events, newest first. It needs the scope read.
 * @param {string} sessionID
 * @param {Pending} call
 * @param {AbortSignal} signal
 * @returns {Promise<Outcome | undefined>} Nothing, if the call still waits.
 */
async function readOutcome(sessionID, call, signal) {
  const asked = `${call.kind}.requested`;
  const ended = call.kind === "approval" ? "approval.resolved" : "tool.finished";
  let before = afterLastSeq;
  for (;;) {
    const page = await getEventsBefore(sessionID, before, 100, signal);
    const last = page.data.findLast(({ type, data }) => data.call_id === call.call_id && [asked, ended].includes(type));
    if (last) return last.type === ended ? last.data : undefined;
    if (!page.has_more_before) return undefined;
    before = page.data[0].seq;
  }
}

/**
 * Finds who answered an approval, for a key that cannot read events. The API answers a repeat of the standing decision
 * with its record, and refuses the other. Call this only after the refusal `already_resolved`, which is final:
 * on a call that still waits, it would be a real answer.
 * @param {string} path The call's approval route.
 * @param {AbortSignal} signal
 * @returns {Promise<Outcome>}
 */
async function repeatStandingDecision(path, signal) {
  try {
    return await post(path, { decision: "deny" });
  } catch (error) {
    if (signal.aborted || !(error instanceof Refusal) || error.code !== "already_resolved") throw error;
    return post(path, { decision: "allow" });
  }
}
