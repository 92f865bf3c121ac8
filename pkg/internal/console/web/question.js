// The controls that answer a call, in the inbox and in a timeline.

/** Who the ledger says has answered. */
const actorName = () => account.caller.name ?? "the console";

/** What a person is asked about a call: whether to allow it, or how it ended. */
class Question {
  element = h("div", "answer");
  #report = h("div");
  #tally = h("p", "muted");
  /** @type {ArgumentEditor | undefined} */
  #editor;
  // An answer may come back after a change of tenant, and must not reach into the next one.
  #workspace = currentWorkspace();
  #signal = signedIn.signal;
  #keyID = account.caller.id;
  #actor = actorName();

  /**
   * @param {string} sessionID
   * @param {Pending} call
   * @param {(outcome: Outcome) => void} onOutcome Is told how the question ended, when an answer reveals it.
   */
  constructor(sessionID, call, onOutcome) {
    this.sessionID = sessionID;
    this.call = call;
    this.onOutcome = onOutcome;
    const isApproval = call.kind === "approval";
    this.path = `${sessionPath(sessionID)}/calls/${encodeURIComponent(call.call_id)}/`;
    this.path += isApproval ? "approval" : "result";

    const scope = isApproval ? "approve" : "results";
    /** @type {Child} */
    let controls = h("p", "muted", `Answering this needs a key with the scope ${scope}.`);
    if (may(scope)) controls = [isApproval ? this.#approvalControls() : this.#resultControls(), this.#report];
    const overLimit = call.over_limit && h("p", "hint", `Past a limit: ${visible(call.over_limit)}.`);
    fill(this.element, overLimit, Boolean(call.approvers) && this.#tally, controls);
    this.showVotes(call.votes ?? []);
  }

  /** @param {Outcome[]} votes */
  showVotes(votes) {
    const voters = votes.length ? `: ${votes.map(authorOf).join(", ")}` : "";
    fill(this.#tally, `${votes.length} of ${this.call.approvers} approvers${voters}`);
  }

  #approvalControls() {
    if (!JSON.rawJSON) {
      return problem("This browser cannot show numbers exactly. Update it, or use turnbook approvals.");
    }
    const reason = h("input", { "aria-label": "Reason", placeholder: "Reason (optional)", maxlength: 4096 });
    const remember = h("input", { type: "checkbox" });
    /**
     * @param {string} label
     * @param {object} choice
     */
    const button = (label, choice, kind = "") => {
      const decide = async () => this.#answer(label, {
        ...choice, ...(label === "Allow" && this.#asShown()), reason: reason.value, remember: remember.checked,
      });
      return guardedAction(label, this.#report, decide, kind);
    };
    const options = this.call.options ?? [];
    const buttons = options.length
      ? options.map(({ id, name, kind }) => button(`${name} (${kind.replace("_", " ")})`, { option_id: id }))
      : [button("Allow", { decision: "allow" }, "primary"), button("Deny", { decision: "deny" }, "danger")];
    if (this.call.editable) this.#editor = new ArgumentEditor(this.call);
    const needsPerson = this.call.approvers || this.call.over_limit;
    const standing = !needsPerson && h("label", "muted", remember, " Same for this tool in this session");
    return [this.#editor?.element, reason, h("div", "buttons", buttons, standing)];
  }

  /** An allow is for what this card shows, with any edit. The server refuses it if the call has changed since. */
  #asShown() {
    const { revision = 1 } = this.call;
    if (this.#editor) return { revision, arguments: this.#editor.read() };
    return revision > 1 ? { revision, arguments: this.call.arguments } : { revision };
  }

  #resultControls() {
    const output = h("input", { "aria-label": "What happened", placeholder: "What happened? The model is told." });
    /**
     * @param {string} label
     * @param {boolean} failed
     */
    const button = (label, failed, kind = "") => {
      const resolve = () => this.#answer(label, { output: output.value || `${label}.`, is_error: failed });
      return guardedAction(label, this.#report, resolve, kind);
    };
    return [
      h("p", "muted", "Nobody knows whether this took effect. Check in the tool’s own system first."),
      output,
      h("div", "buttons", button("It worked", false, "primary"), button("It failed", true)),
    ];
  }

  /**
   * @param {string} label The button that was pressed.
   * @param {Record<string, unknown>} body
   */
  async #answer(label, body) {
    /** @type {Outcome} */
    let outcome;
    try {
      outcome = await post(this.path, { ...body, actor: this.#actor });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return this.#explainFailure(label, error);
    }
    if (outcome.votes_needed) {
      const hint = `Your vote is in. It needs ${outcome.votes_needed} more, with another key.`;
      fill(this.#report, h("p", { class: "hint", role: "status" }, hint));
      announceChange();
      return;
    }
    if (outcome.late) {
      this.#notify(label, "came late. The call had already ended as unknown. " +
        "Your answer is in the ledger, but the model was not told.");
    } else if (!this.#isOwn(outcome, body)) {
      this.#notify(label, `was not recorded, because the same answer was given first. ${describeOutcome(outcome)}`);
    }
    this.onOutcome(outcome);
    announceChange();
  }

  /**
   * The API answers a repeated decision with the record of the first one, which may be a colleague's.
   * @param {Outcome} outcome
   * @param {Record<string, unknown>} body
   */
  #isOwn(outcome, body) {
    if (outcome.actor !== this.#actor || outcome.key_id !== this.#keyID) return false;
    if (!outcome.decision) return true;
    return (outcome.reason ?? "") === body.reason && Boolean(outcome.remember) === body.remember;
  }

  /**
   * @param {string} label
   * @param {Refusal} refusal
   */
  async #explainFailure(label, refusal) {
    if (refusal.code === "call_changed") {
      this.#notify(label, "was refused, because the call has changed. Read it again.");
      announceChange();
      return;
    }
    const waitsNoMore = refusal.status === 409 || refusal.status === 404;
    if (!waitsNoMore) {
      // While the controls are on the page, the failure is shown beside them and the person can try again.
      if (this.element.isConnected) throw refusal;
      this.#notify(label, `may not have arrived. ${refusal.message}`);
      return;
    }
    const outcome = await this.#findOutcome(refusal).catch(() => undefined);
    this.#notify(label, `was refused. ${outcome ? describeOutcome(outcome) : refusal.message}`);
    if (outcome) this.onOutcome(outcome);
    announceChange();
  }

  /**
   * @param {Refusal} refusal
   * @returns {Promise<Outcome | undefined>}
   */
  async #findOutcome({ code }) {
    if (this.#signal.aborted) return undefined;
    if (may("read")) return readOutcome(this.sessionID, this.call, this.#signal);
    if (this.call.kind !== "approval") return undefined;
    if (code === "already_resolved") return repeatStandingDecision(this.path, this.#signal);
    // The codes approval_expired, approval_cancelled and agent_exited each name a cause.
    const cause = code.replace("approval_", "");
    return cause in causeWords ? { decision: "deny", cause } : undefined;
  }

  /**
   * @param {string} label
   * @param {string} whatHappened
   */
  #notify(label, whatHappened) {
    const session = linkToSession(this.sessionID);
    this.#workspace.notify(`Your “${label}” for ${visible(this.call.name)} in `, session, ` ${whatHappened}`);
  }

  /**
   * Takes the controls off their card. The card keeps its height, so that the cards around it stay where they are.
   * @param {HTMLElement} card
   */
  removeFrom(card) {
    if (!card.contains(this.element)) return;
    card.style.minHeight = `${card.getBoundingClientRect().height}px`;
    // From the card, Tab leads on to the next one, and Enter does nothing.
    if (this.element.contains(document.activeElement)) card.focus({ preventScroll: true });
    this.element.remove();
  }
}
