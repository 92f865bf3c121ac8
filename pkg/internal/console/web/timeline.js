// Turns a session's events into elements, one event at a time.

/**
 * @typedef {object} ShownTurn
 * @property {{session_id: string, id: string}} ref
 * @property {HTMLElement} element
 * @property {HTMLElement} steps
 * @property {HTMLElement} facts The part of the footer that changes.
 * @property {HTMLElement} controls The part that stays until the turn ends.
 * @property {CallCard[]} calls
 * @property {string} [startedAt]
 * @property {boolean} [isAtFirstStep]
 * @property {LedgerEvent} [ended]
 */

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
      if (event.type === "context.added") this.element.append(h("div", "steps", event.data.messages.map(entryOf)));
      return;
    }
    const turn = this.#turnOf(event.turn_id, event);
    if (may("admin")) offerRequest(turn, event);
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
    const tools = shown.calls.filter((call) => call.isRunning).map((call) => call.name);
    fill(shown.facts,
      badge(turn.status),
      h("span", {}, `for ${elapsedSince(turn.started_at ?? turn.created_at)}`),
      turn.recoveries > 0 && h("span", {}, "recovered from a lost worker"),
      h("span", {}, waitsFor(turn, tools)));
  }

  /**
   * Any event can be a turn's first on the page, since the page may start in the middle of a turn.
   * @param {string} id
   * @param {LedgerEvent} event
   */
  #turnOf(id, event) {
    const turn = this.#turns.get(id) ?? emptyTurn({ session_id: this.sessionID, id });
    if (!this.#turns.has(id)) this.element.append(turn.element);
    this.#turns.set(id, turn);
    if (turn.ended || mayFollowTheEnd(event)) return turn;
    if (!isForLater(event) && !this.open.includes(id)) this.open.push(id);
    if (!turn.controls.hasChildNodes()) {
      const report = h("span");
      fill(turn.controls, report, cancelButton(turn.ref, report));
    }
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
        if (isForLater(event)) fill(turn.facts, badge("scheduled"), h("span", {}, "for ", timeOf(data.run_at)));
        else fill(turn.facts, badge("queued"));
        break;
      case "turn.started":
        turn.startedAt = event.time;
        // Other turns may have run since it was scheduled.
        if (turn.facts.querySelector('[data-status="scheduled"]')) this.element.append(turn.element);
        this.open = [turnID, ...this.open.filter((id) => id !== turnID)];
        fill(turn.facts, badge("running"));
        break;
      case "message":
        if (data.text) addStep(turn, answerOf(data.text));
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
        if (turn.ended) fill(turn.facts, summaryOf(turn.startedAt, turn.ended, data.usage));
        break;
    }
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
    fill(turn.controls);
    fill(turn.facts, summaryOf(turn.startedAt, event, event.data.usage));
  }
}

/** @param {LedgerEvent} event */
const isForLater = ({ type, time, data }) => type === "turn.accepted" && Date.parse(data.run_at) > Date.parse(time);

/** @param {LedgerEvent} event */
const mayFollowTheEnd = ({ type }) => ["usage.recorded", "tool.late_result"].includes(type);

/**
 * @param {ShownTurn["ref"]} ref
 * @returns {ShownTurn}
 */
function emptyTurn(ref) {
  const steps = h("div", "steps");
  // The timeline is read out as it changes, and a clock would never be quiet.
  const facts = h("span", { class: "facts", "aria-live": "off" });
  const controls = h("span", "buttons");
  const element = h("section", "turn", steps, h("footer", {}, facts, controls));
  return { ref, element, steps, facts, controls, calls: [] };
}

/**
 * Puts a request before what came of it. The first is offered from the turn's start, since a provider that runs the
 * loop has no event for a step.
 * @param {ShownTurn} turn
 * @param {LedgerEvent} event
 */
function offerRequest(turn, { type, seq }) {
  if (type === "turn.started") {
    turn.isAtFirstStep = true;
    addStep(turn, requestDetails(turn.ref, 0));
  } else if (["model.responded", "model.fell_back", "turn.failed"].includes(type)) {
    if (!turn.isAtFirstStep && turn.startedAt) addStep(turn, requestDetails(turn.ref, seq));
    turn.isAtFirstStep = false;
  }
}

/**
 * A preview can arrive before the events that precede its message, so a step goes above any preview.
 * @param {ShownTurn} turn
 * @param {Node} step
 */
function addStep({ steps }, step) {
  steps.insertBefore(step, steps.querySelector(":scope > .writing"));
}
