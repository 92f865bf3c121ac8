// A session's events, as they come.

class Timeline {
  element = h("div", "timeline");
  /** @type {Map<string, {element: HTMLElement, footer: HTMLElement, since: string, ended?: LedgerEvent}>} */
  turns = new Map();
  /** @type {Map<string, {card: HTMLElement, state: HTMLElement, log: HTMLElement, question?: Question, since?: string}>} */
  calls = new Map();
  /** @type {Map<string, {element: HTMLElement, attempt: number, length: number}>} */
  previews = new Map();
  /** The ids of the turns that have not ended, of which the first is the one that runs. @type {string[]} */
  open = [];

  /** @param {string} sessionID */
  constructor(sessionID) {
    this.sessionID = sessionID;
  }

  /** @param {LedgerEvent} event */
  turnOf(event) {
    const id = event.turn_id ?? "";
    let turn = this.turns.get(id);
    if (!turn) {
      turn = { element: h("div", "steps"), footer: h("footer"), since: event.time };
      this.turns.set(id, turn);
      this.element.append(h("section", "turn", turn.element, turn.footer));
    }
    const mayFollowTheEnd = ["usage.recorded", "tool.late_result"].includes(event.type);
    if (!turn.ended && !mayFollowTheEnd && !this.open.includes(id)) this.open.push(id);
    return turn;
  }

  /** @param {Delta} delta */
  addDelta({ message_id, attempt, offset, text }) {
    let preview = this.previews.get(message_id);
    if (!preview || attempt > preview.attempt) {
      preview?.element.remove();
      preview = { element: h("div", "said writing"), attempt, length: 0 };
      this.previews.set(message_id, preview);
      this.turns.get(this.open[0])?.element.append(preview.element);
    }
    if (attempt !== preview.attempt || offset !== preview.length) return;
    preview.element.append(text);
    preview.length += [...text].length;
  }

  /** @param {LedgerEvent} event */
  add(event) {
    const { type, data } = event;
    const note = timelineNotes[type]?.(data);
    if (!event.turn_id) return note && this.element.append(h("p", "divider", note));
    const turn = this.turnOf(event);
    // A preview may have run ahead of the events before its message.
    const show = (/** @type {Node} */ node) => turn.element.insertBefore(node, turn.element.querySelector(":scope > .writing"));
    if (note) show(h("p", "divider", note));
    if (data.call_id) return this.addToCall(event, show);
    switch (type) {
      case "turn.accepted":
        if (data.input) show(h("div", "asked", data.input.map(partOf)));
        return fill(turn.footer, badge("queued"));
      case "turn.started":
        turn.since = event.time;
        this.open = [event.turn_id, ...this.open.filter((id) => id !== event.turn_id)];
        return fill(turn.footer, badge("running"));
      case "message":
        if (data.text) show(h("div", "said", data.text));
        this.previews.get(data.message_id)?.element.remove();
        return this.previews.delete(data.message_id);
      case "reasoning":
        return show(h("details", "reasoning", h("summary", {}, "Reasoning"), data.text));
      case "turn.failed":
        show(h("div", "problem", h("span", {}, h("strong", {}, data.error.code), " ", data.error.message)));
      // falls through
      case "turn.completed":
      case "turn.cancelled":
        turn.ended = event;
        turn.element.querySelectorAll(".writing").forEach((preview) => preview.remove());
        this.open = this.open.filter((id) => id !== event.turn_id);
      // falls through
      case "usage.recorded":
        if (turn.ended) fill(turn.footer, summaryOf(turn.since, turn.ended, data.usage));
    }
  }

  /** @param {LedgerEvent} event @param {(node: Node) => unknown} show */
  addToCall({ type, time, data }, show) {
    let call = this.calls.get(data.call_id);
    if (!call) {
      const state = h("span", "push"), log = h("div", "log");
      const card = h("article", { class: "card call", tabindex: -1 }, h("header", {}, h("h3", "mono", visible(data.name ?? "")), state),
        data.title && h("p", {}, visible(data.title)), "arguments" in data && argumentsOf(data.arguments), log);
      call = { card, state, log };
      this.calls.set(data.call_id, call);
      show(card);
    }
    const { card, state, log } = call;
    /** @param {string} kind */
    const ask = (kind) => {
      const question = new Question(this.sessionID, { ...data, kind }, (outcome) => {
        if (!card.contains(question.element)) return;
        // The stream is behind or broken, so this stands in until its event comes.
        question.removeFrom(card);
        card.append(h("p", "muted early", describeOutcome(outcome)));
      });
      call.question = question;
      card.append(question.element);
    };
    const note = (/** @type {string} */ text) => log.append(h("p", "muted", text));
    /** @param {string} status @param {string} label */
    const become = (status, label = status, took = "") => {
      call.question?.removeFrom(card);
      card.querySelector(".early")?.remove();
      fill(state, took && h("span", "muted", took, " "), badge(status, label));
    };
    switch (type) {
      case "approval.requested":
        become("waiting", "needs approval");
        return ask("approval");
      case "resolution.requested":
        become("waiting", "outcome unknown");
        note(data.reason);
        return ask("resolution");
      case "result.requested":
        call.since ??= time;
        return become("waiting", data.runner === "client" ? "waiting for the client" : "waiting for its result");
      case "approval.resolved":
        become("queued");
        return note(describeOutcome(data));
      case "tool.started":
        call.since ??= time;
        return become("running", data.attempt > 1 ? `attempt ${data.attempt}` : "running");
      case "tool.retrying":
        become("pending", "will retry");
        return note(`Attempt ${data.attempt} ended as ${data.outcome}: ${data.output.slice(0, 300)}`);
      case "tool.finished":
      case "tool.late_result":
        become(data.outcome, type === "tool.finished" ? data.outcome : `${data.outcome}, learnt late`, call.since && between(call.since, time));
        if (data.actor || data.key_id) note(`Reported by ${authorOf(data)}`);
        if (data.duplicate_of) note("It did not run, because it repeats an earlier call.");
        return data.output && log.append(outputOf(data.output));
    }
  }

  /** Shows what only the turn's record knows. @param {Turn} turn */
  showProgress(turn) {
    const shown = this.turns.get(turn.id);
    if (!shown || shown.ended) return;
    fill(shown.footer, badge(turn.status), turn.recoveries > 0 && h("span", {}, "recovered from a lost worker"),
      turn.last_error && h("span", {}, turn.last_error.message, turn.next_attempt_at && ["; next try ", timeOf(turn.next_attempt_at)]));
  }
}

/** @type {Record<string, ((data: any) => string) | undefined>} */
const timelineNotes = {
  "history.cleared": () => "The conversation was cleared",
  "history.compacted": () => "The conversation was replaced by a summary",
  "context.added": (data) => (data.forked_from ? `Forked from ${data.forked_from.session_id}` : `${data.messages.length} messages were added`),
  "agent.started": (data) => `The agent started (${data.restored})`,
  "agent.exited": (data) => `The agent exited: ${data.reason}`,
  "agent.tool_call": (data) => data.title,
};

/** @param {Part} part */
function partOf(part) {
  if (part.type === "image") return h("img", { src: `data:${part.media_type};base64,${part.data}`, alt: "An attached image" });
  return h("div", {}, part.text ?? `A document (${part.media_type})`);
}

/** A long output is laid out only when it is asked for. @param {string} output */
function outputOf(output) {
  if (output.length <= 600) return h("pre", "output", output);
  const whole = h("pre", "output");
  return h("details", { ontoggle: () => fill(whole, output) }, h("summary", {}, `Result, ${formatCount(output.length)} characters`), whole);
}

/** @param {string} since @param {LedgerEvent} ended @param {Usage} usage */
function summaryOf(since, { type, time, data }, usage) {
  const count = (/** @type {number | undefined} */ n, one = "", many = "") => n && `${n} ${n === 1 ? one : many}`;
  const facts = [between(since, time), count(data.retries, "retry", "retries"), count(data.recoveries, "recovery", "recoveries"),
    data.stop_reason !== "end_turn" && data.stop_reason, tokensOf(usage) && `${formatCount(tokensOf(usage))} tokens`];
  return [badge(type.slice("turn.".length)), facts.map((fact) => (fact ? h("span", {}, fact) : null)), costOf(usage), timeOf(time)];
}
