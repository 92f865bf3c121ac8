// One tool call in a timeline.

class CallCard {
  #status = h("span", "push");
  #log = h("div", "log");
  /** Stands in for the event of an answer until the stream brings it. */
  #earlyOutcome = h("p", "muted");
  /** @type {Question | undefined} */
  #question;
  #startedAt = "";
  isRunning = false;
  /** @type {Outcome[]} */
  #votes = [];

  /**
   * @param {string} sessionID
   * @param {LedgerEvent} first The call's first event on the page. It lacks the arguments if the request is older.
   */
  constructor(sessionID, { data }) {
    this.sessionID = sessionID;
    /** @type {string} */
    this.name = data.name ?? "";
    /** Only a child session's questions are in this ledger, and not how its calls end. */
    this.isRelayed = Boolean(data.session_id);
    this.element = h("article", { class: "card call", tabindex: -1 },
      h("header", {}, h("h2", "mono", visible(this.name)), this.#status),
      data.session_id && h("p", "muted", "Asked by another agent, in ", linkToSession(data.session_id, "its session")),
      data.title && h("p", {}, visible(data.title)),
      "arguments" in data && argumentsOf(data.arguments),
      this.#log);
  }

  /** @param {LedgerEvent} event */
  add(event) {
    const { type, time, data } = event;
    switch (type) {
      case "approval.requested":
        this.#become("waiting", "needs approval");
        this.#votes = [];
        this.#ask({ ...data, kind: "approval" });
        break;
      case "approval.voted":
        this.#votes.push(data);
        this.#question?.showVotes(this.#votes);
        this.#note(`Vote by ${authorOf(data)}`);
        break;
      case "approval.edited":
        this.#note(`Edited by ${authorOf(data)}, to:`);
        this.#log.append(argumentsOf(data.arguments));
        break;
      case "tool.checking":
        this.#become("pending", "checking");
        this.#note(`${data.reason} The tool’s own system will be asked.`);
        break;
      case "resolution.requested":
        this.#become("waiting", "outcome unknown");
        this.#log.append(unknownCallFacts({ ...data, unknown_at: time }));
        this.#ask({ ...data, kind: "resolution" });
        break;
      case "result.requested":
        this.#startedAt ||= time;
        this.#become("waiting", data.runner === "client" ? "waiting for the client" : "waiting for its result");
        break;
      case "approval.resolved":
        if (!this.isRelayed) this.#become("queued");
        else if (data.decision === "allow") this.#become("ok", "allowed");
        else this.#become("denied");
        this.#note(describeOutcome(data));
        break;
      case "tool.started":
        this.#startedAt ||= time;
        this.#become("running", data.attempt > 1 ? `attempt ${data.attempt}` : "running");
        if (data.child_session_id) this.#note(linkToSession(data.child_session_id, "Open its session"));
        break;
      case "tool.retrying":
        this.#become("pending", "will retry");
        this.#note(`Attempt ${data.attempt} ended as ${data.outcome}: ${data.output.slice(0, 300)}`);
        break;
      case "tool.finished":
      case "tool.late_result":
        this.#showResult(event);
        break;
    }
  }

  /** A relayed question may have no event that closes it, so the end of its turn does. */
  closeIfRelayed() {
    if (this.isRelayed && this.#status.querySelector('[data-status="waiting"]')) this.#become("idle", "closed");
  }

  /** @param {LedgerEvent} event */
  #showResult({ type, time, data }) {
    const label = type === "tool.finished" ? data.outcome : `${data.outcome}, learnt late`;
    const duration = this.#startedAt ? between(this.#startedAt, time) : "";
    this.#become(data.outcome, label, duration);
    if (data.actor || data.key_id) this.#note(`Reported by ${authorOf(data)}`);
    const original = data.in_other_session ? "a call in another session" : "an earlier call";
    if (data.duplicate_of) this.#note(`It did not run, because it repeats ${original}.`);
    if (data.output) this.#log.append(outputOf(data.output));
  }

  /** @param {Pending} call */
  #ask(call) {
    const question = new Question(this.sessionID, call, (outcome) => {
      const streamWasFirst = !this.element.contains(question.element);
      if (streamWasFirst) return;
      question.removeFrom(this.element);
      fill(this.#earlyOutcome, describeOutcome(outcome));
      this.element.append(this.#earlyOutcome);
    });
    this.#question = question;
    this.element.append(question.element);
  }

  /**
   * Shows a new status, which ends any question that was open.
   * @param {string} status
   */
  #become(status, label = status, duration = "") {
    this.isRunning = ["queued", "running", "pending"].includes(status);
    this.#question?.removeFrom(this.element);
    this.#earlyOutcome.remove();
    fill(this.#status, duration && h("span", "muted", duration, " "), badge(status, label));
  }

  /** @param {Child} text */
  #note(text) {
    this.#log.append(h("p", "muted", text));
  }
}

/**
 * A long output is slow to lay out, so it is folded away until it is asked for.
 * @param {string} output
 */
function outputOf(output) {
  if (output.length <= 600) return h("pre", "output", output);
  const whole = h("pre", "output");
  const summary = h("summary", {}, `Result, ${formatCount(output.length)} characters`);
  return h("details", { ontoggle: () => fill(whole, output) }, summary, whole);
}
