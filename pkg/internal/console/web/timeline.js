// Turns a session's events into elements, one event at a time.

/** @typedef {{steps: HTMLElement, footer: HTMLElement, since: string, calls: CallCard[], ended?: LedgerEvent}} ShownTurn */

class Timeline {
  element = h("div", "timeline");
  /**
   * The ids of the turns that have not ended, and are not scheduled. The first is the one that runs.
   * @type {string[]}
   */
  open = [];
  /** @type {Map<string, ShownTurn>} */
  #turns = new Map();
  /** @type {Map<string, CallCard>} */
  #calls = new Map();
  /**
   * The text so far of each message that is still being written.
   * @type {Map<string, {element: HTMLElement, attempt: number, length: number}>}
   */
  #previews = new Map();

  /** @param {string} sessionID */
  constructor(sessionID) {
    this.sessionID = sessionID;
  }

  /** @param {LedgerEvent} event */
  add(event) {
    const note = timelineNotes[event.type]?.(event.data);
    if (!event.turn_id) {
      if (note) this.element.append(h("p", "divider", note));
      return;
    }
    const turn = this.#turnOf(event.turn_id, event);
    if (note) addStep(turn, h("p", "divider", note));
    if (event.data.call_id) this.#addToCall(turn, event);
    else this.#addToTurn(turn, event);
  }

  /** @param {Delta} delta */
  addDelta({ message_id, attempt, offset, text }) {
    let preview = this.#previews.get(message_id);
    if (!preview || attempt > preview.attempt) {
      preview?.element.remove();
      preview = { element: h("div", "said writing"), attempt, length: 0 };
      this.#previews.set(message_id, preview);
      this.#turns.get(this.open[0])?.steps.append(preview.element);
    }
    // Deltas can be lost or repeated. The whole message comes later, so one that does not fit is dropped.
    if (attempt !== preview.attempt || offset !== preview.length) return;
    preview.element.append(text);
    // Offsets count code points, which text.length does not.
    preview.length += [...text].length;
  }

  /**
   * Shows what a turn's record says and its events do not.
   * @param {Turn} turn
   */
  showProgress(turn) {
    const shown = this.#turns.get(turn.id);
    if (!shown || shown.ended) return;
    const nextTry = turn.next_attempt_at && ["; next try ", timeOf(turn.next_attempt_at)];
    fill(shown.footer,
      badge(turn.status),
      turn.recoveries > 0 && h("span", {}, "recovered from a lost worker"),
      isSilent(turn) && h("span", {}, "the provider was last heard at ", timeOf(turn.last_heard_at ?? "")),
      turn.last_error && h("span", {}, turn.last_error.message, nextTry),
      !turn.last_error && nextTry && h("span", {}, "waiting for the provider’s rate limit", nextTry));
  }

  /**
   * Any event can be a turn's first on the page, since the page may start in the middle of a turn.
   * @param {string} id
   * @param {LedgerEvent} event
   */
  #turnOf(id, event) {
    let turn = this.#turns.get(id);
    if (!turn) {
      turn = { steps: h("div", "steps"), footer: h("footer"), since: event.time, calls: [] };
      this.#turns.set(id, turn);
      this.element.append(h("section", "turn", turn.steps, turn.footer));
    }
    const mayFollowTheEnd = ["usage.recorded", "tool.late_result"].includes(event.type);
    if (!turn.ended && !mayFollowTheEnd && !isForLater(event) && !this.open.includes(id)) this.open.push(id);
    return turn;
  }

  /**
   * @param {ShownTurn} turn
   * @param {LedgerEvent} event
   */
  #addToCall(turn, event) {
    let call = this.#calls.get(event.data.call_id);
    if (!call) {
      call = new CallCard(this.sessionID, event);
      this.#calls.set(event.data.call_id, call);
      turn.calls.push(call);
      addStep(turn, call.element);
    }
    call.add(event);
  }

  /**
   * @param {ShownTurn} turn
   * @param {LedgerEvent} event
   */
  #addToTurn(turn, event) {
    const { type, data, turn_id: turnID = "" } = event;
    switch (type) {
      case "turn.accepted":
        if (data.input) addStep(turn, h("div", "asked", data.input.map(partOf)));
        if (data.instructions) addStep(turn, folded("Instructions", data.instructions));
        if (data.context) addStep(turn, folded("Context", data.context));
        fill(turn.footer, isForLater(event) ? this.#scheduledFooter(turnID, data.run_at) : badge("queued"));
        break;
      case "turn.started":
        turn.since = event.time;
        // Other turns may have run since it was scheduled.
        if (turn.footer.querySelector('[data-status="scheduled"]')) this.element.append(turn.steps.parentElement ?? "");
        this.open = [turnID, ...this.open.filter((id) => id !== turnID)];
        fill(turn.footer, badge("running"));
        break;
      case "message":
        if (data.text) addStep(turn, h("div", "said", data.text));
        this.#previews.get(data.message_id)?.element.remove();
        this.#previews.delete(data.message_id);
        break;
      case "reasoning":
        addStep(turn, folded("Reasoning", data.text));
        break;
      case "turn.failed":
        addStep(turn, h("div", "problem", h("span", {}, h("strong", {}, data.error.code), " ", data.error.message)));
        this.#endTurn(turn, event);
        break;
      case "turn.completed":
      case "turn.cancelled":
        this.#endTurn(turn, event);
        break;
      case "usage.recorded":
        if (turn.ended) fill(turn.footer, summaryOf(turn.since, turn.ended, data.usage));
        break;
    }
  }

  /**
   * @param {string} turnID
   * @param {string} runAt
   */
  #scheduledFooter(turnID, runAt) {
    const report = h("span");
    const cancel = cancelScheduled(this.sessionID, turnID, report);
    return [badge("scheduled"), h("span", {}, "for ", timeOf(runAt)), cancel, report];
  }

  /**
   * @param {ShownTurn} turn
   * @param {LedgerEvent} event
   */
  #endTurn(turn, event) {
    turn.ended = event;
    for (const call of turn.calls) call.closeIfRelayed();
    for (const preview of turn.steps.querySelectorAll(".writing")) preview.remove();
    this.open = this.open.filter((id) => id !== event.turn_id);
    fill(turn.footer, summaryOf(turn.since, event, event.data.usage));
  }
}

/** @param {LedgerEvent} event */
const isForLater = ({ type, time, data }) => type === "turn.accepted" && Date.parse(data.run_at) > Date.parse(time);

/**
 * The server's figure lags, so only a long silence is shown.
 * @param {Turn} turn
 */
function isSilent({ last_heard_at, next_attempt_at }) {
  const longSilence = 30_000;
  return !!last_heard_at && !next_attempt_at && Date.now() - Date.parse(last_heard_at) > longSilence;
}

/**
 * A preview can arrive before the events that precede its message, so a step goes above any preview.
 * @param {ShownTurn} turn
 * @param {Node} step
 */
function addStep({ steps }, step) {
  steps.insertBefore(step, steps.querySelector(":scope > .writing"));
}

/**
 * The events that are shown as one line of text.
 * @type {Record<string, ((data: any) => string) | undefined>}
 */
const timelineNotes = {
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
 * @param {string} text
 */
function folded(title, text) {
  return h("details", "reasoning", h("summary", {}, title), text);
}

/**
 * The footer of a turn that has ended.
 * @param {string} since
 * @param {LedgerEvent} ended
 * @param {Usage} usage
 */
function summaryOf(since, { type, time, data }, usage) {
  const facts = [between(since, time)];
  if (data.retries) facts.push(`${data.retries} ${data.retries === 1 ? "retry" : "retries"}`);
  if (data.recoveries) facts.push(`${data.recoveries} ${data.recoveries === 1 ? "recovery" : "recoveries"}`);
  if (data.stop_reason && data.stop_reason !== "end_turn") facts.push(data.stop_reason);
  if (tokensOf(usage)) facts.push(`${formatCount(tokensOf(usage))} tokens`);
  return [badge(type.slice("turn.".length)), facts.map((fact) => h("span", {}, fact)), costOf(usage), timeOf(time)];
}
