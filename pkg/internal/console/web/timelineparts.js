// The parts of a timeline that never change once they are made.

/**
 * The events that are shown as one line of text.
 * @type {Record<string, ((data: any) => string) | undefined>}
 */
const timelineNotes = {
  "session.updated": () => "The title or the metadata was changed",
  "history.cleared": () => "The conversation was cleared",
  "history.compacted": () => "The conversation was replaced by a summary",
  "history.omitted": (data) => {
    const kinds = new Set(data.omissions.map((/** @type {{what: string}} */ omission) => omission.what));
    return `Left out of what the model is sent: ${[...kinds].join(", ").replaceAll("_", " ")} (${data.reason})`;
  },
  "tools.omitted": (data) =>
    data.tools.map((/** @type {{server?: string, tool?: string, reason: string}} */ { server, tool, reason }) =>
      `Running without ${tool ?? `the tools of ${server}`}: ${reason}`).join(". "),
  "model.fell_back": (data) => `Fell back from ${data.from} to ${data.to}: ${data.error.message}`,
  "answer.rejected": (data) => `Sent back to the model: ${data.reason}`,
  "context.added": (data) =>
    data.forked_from ? `Forked from ${data.forked_from.session_id}` : `${data.messages.length} messages were added`,
  "agent.started": (data) => `The agent started (${data.restored})`,
  "agent.exited": (data) => `The agent exited: ${data.reason}`,
  "agent.tool_call": (data) => data.title,
};

/** @param {Part} part */
function partOf(part) {
  if (part.type === "image") {
    return h("img", { src: `data:${part.media_type};base64,${part.data}`, alt: part.name ?? "An attached image" });
  }
  return h("div", {}, part.text ?? `${part.name ?? "A document"} (${part.media_type})`);
}

/**
 * Text that shows only when its title is clicked.
 * @param {string} title
 * @param {Child} content
 */
function folded(title, content) {
  return h("details", "reasoning", h("summary", {}, title), content);
}

/**
 * The footer of a turn that has ended.
 * @param {string | undefined} startedAt
 * @param {LedgerEvent} ended
 * @param {Usage} usage
 */
function summaryOf(startedAt, { type, time, data }, usage) {
  const facts = startedAt ? [between(startedAt, time)] : [];
  if (data.retries) facts.push(`${data.retries} ${data.retries === 1 ? "retry" : "retries"}`);
  if (data.recoveries) facts.push(`${data.recoveries} ${data.recoveries === 1 ? "recovery" : "recoveries"}`);
  if (data.stop_reason && data.stop_reason !== "end_turn") facts.push(data.stop_reason);
  if (tokensOf(usage)) facts.push(`${formatCount(tokensOf(usage))} tokens`);
  return [badge(type.slice("turn.".length)), facts.map((fact) => h("span", {}, fact)), costOf(usage), timeOf(time)];
}

/**
 * A message that was copied from another session, or added through the API.
 * @param {SentMessage} entry
 */
function entryOf({ role, content, tool_calls = [] }) {
  if (role === "user") return h("div", "asked", content.map(partOf));
  const calls = tool_calls.map((call) => h("article", "card call",
    h("h2", "mono", visible(call.name)), argumentsOf(call.arguments), outputOf(call.output)));
  return [content.map((part) => answerOf(part.text ?? "")), calls];
}
