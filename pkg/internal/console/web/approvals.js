// The inbox. A card never moves or leaves by itself: new ones go at the end, and answered ones stay.

class InboxCard {
  /** "unlisted" means that the API no longer lists the call, and the card does not know how it ended. */
  state = /** @type {"waiting" | "unlisted" | "ended"} */ ("waiting");
  #status = h("span", "buttons");
  #expiry = h("span", "muted push");
  #body = h("div");

  /** @param {Approval} call */
  constructor(call) {
    this.call = call;
    this.question = new Question(call.session_id, call, (outcome) => this.#showOutcome(outcome));
    fill(this.#expiry, "expires ", timeOf(call.expires_at));
    this.element = h("article", { class: "card", tabindex: -1 },
      h("header", {}, h("h2", "mono", visible(call.name)), this.#status, this.#expiry),
      h("p", "muted", call.agent, " in ", linkToSession(call.session_id), call.user && ` for ${visible(call.user)}`),
      call.title && h("p", {}, visible(call.title)),
      argumentsOf(call.arguments),
      call.kind === "resolution" && unknownCallFacts(call),
      this.#body);
    this.showQuestion();
  }

  showQuestion() {
    this.state = "waiting";
    this.#expiry.hidden = false;
    fill(this.#status, badge("waiting", this.call.kind === "approval" ? "needs approval" : "outcome unknown"));
    fill(this.#body, this.question.element);
  }

  /**
   * Closes the card if its call has asked again.
   * @param {Approval} later
   */
  giveWayTo({ session_id, call_id, revision = 0 }) {
    const isSameCall = session_id === this.call.session_id && call_id === this.call.call_id;
    if (!isSameCall || this.state === "ended" || revision <= (this.call.revision ?? revision)) return;
    this.state = "ended";
    this.#replaceQuestion(badge("closed", "asked again"), "The call has changed. Its new card is below.");
  }

  /**
   * Finds out why the call has left the list.
   * @param {AbortSignal} signal
   */
  async explainAbsence(signal) {
    if (!may("read")) {
      this.#showUnlisted("It was answered elsewhere, or closed. Seeing how, and by whom, " +
        "needs a key with the scope read.");
      return;
    }
    if (this.state === "waiting") this.#showUnlisted("Finding out how it ended…");
    try {
      const outcome = await readOutcome(this.call.session_id, this.call, signal);
      if (outcome) this.#showOutcome(outcome);
    } catch (error) {
      if (!(error instanceof Refusal && error.final)) throw error;
      this.#showUnlisted(`Its session cannot be read: ${error.message}`);
      this.state = "ended";
    }
  }

  /** @param {string} text */
  #showUnlisted(text) {
    if (this.state === "ended") return;
    this.state = "unlisted";
    this.#replaceQuestion(badge("closed", "no longer waiting"), text);
  }

  /** @param {Outcome} outcome */
  #showOutcome(outcome) {
    this.state = "ended";
    const status = outcome.late ? badge("unknown", `${outcome.outcome}, learnt late`) : outcomeBadge(outcome);
    this.#replaceQuestion(status, describeOutcome(outcome));
  }

  /**
   * @param {HTMLElement} status
   * @param {string} text
   */
  #replaceQuestion(status, text) {
    this.question.removeFrom(this.element);
    this.#expiry.hidden = true;
    fill(this.#status, status);
    fill(this.#body, h("p", {}, text));
  }
}

/**
 * One call can ask several times: for its approval, again if that changes, and later for its outcome. Each question
 * has a card of its own, so that what a button stands for never changes.
 * @param {Approval} call
 */
const cardKey = (call) => `${call.session_id} ${call.call_id} ${call.kind} ${call.revision}`;

/** @param {AbortSignal} signal */
function approvalsView(signal) {
  /** @type {Map<string, InboxCard>} */
  const cards = new Map();
  const list = h("div", "cards");
  const report = h("div");
  const end = h("div", "muted", "Loading…");

  /** @param {Page<Approval>} waiting */
  const showWaiting = (waiting) => {
    for (const call of waiting.data) {
      const card = cards.get(cardKey(call)) ?? new InboxCard(call);
      cards.set(cardKey(call), card);
      if (!card.element.parentNode) list.append(card.element);
      card.question.showVotes(call.votes ?? []);
      for (const earlier of cards.values()) earlier.giveWayTo(call);
      // A list can miss a call that still waits, and have it again the next time.
      if (card.state === "unlisted") card.showQuestion();
    }
    const hint = "A call that needs a person appears here, with exactly what it would do.";
    if (waiting.next_cursor) fill(end, "More appear as these are answered.");
    else fill(end, !waiting.data.length && emptyState("Nothing is waiting for you", hint));
  };

  let loadsStarted = 0;
  let newestShown = 0;
  keepLoading(report, signal, 3000, async () => {
    loadsStarted += 1;
    const load = loadsStarted;
    /** @type {Page<Approval>} */
    const waiting = await getUpTo("approvals", signal, 100);
    // Loads can overlap, and an older list must not undo a newer one.
    if (load < newestShown) return;
    newestShown = load;
    showWaiting(waiting);
    const listed = new Set(waiting.data.map(cardKey));
    const absent = [...cards.values()].filter((card) => card.state !== "ended" && !listed.has(cardKey(card.call)));
    await Promise.all(absent.map((card) => card.explainAbsence(signal)));
  });

  const clearAnswered = () => {
    for (const [key, card] of cards) {
      if (card.state === "waiting") continue;
      card.element.remove();
      cards.delete(key);
    }
  };
  const clear = h("button", { type: "button", class: "push", onclick: clearAnswered }, "Clear answered");
  return h("div", "page narrow", h("header", {}, h("h1", {}, "Approvals"), clear), report, list, end);
}
