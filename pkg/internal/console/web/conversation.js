// One open session: its header, its live timeline, and the box to write in.

class Conversation {
  /** @type {LedgerEvent[]} */
  #events = [];
  #hasBeenShown = false;
  #title = h("h1");
  #facts = h("div", "facts");
  /** The session's last event when the facts were loaded. */
  #factsSeq = -1;
  #report = h("div");
  #connection = h("div");
  #earlier = h("div", "divider");
  #scroller = new Scroller();
  #details = new SessionDetails();

  /**
   * @param {string} id
   * @param {AbortSignal} signal
   */
  constructor(id, signal) {
    this.id = id;
    this.path = sessionPath(id);
    this.signal = signal;
    this.timeline = new Timeline(id);

    const draft = currentWorkspace().draft(id);
    /** @param {string} text */
    const send = (text) => {
      this.#scroller.follow();
      return draft.send(id, text);
    };
    const exportButton = action("Export", this.#report, () => download(`${this.path}/export`, `${id}.jsonl`));
    this.buttons = h("span", "push buttons", !isToken() && exportButton, this.#details.button);
    this.composer = composer(draft, send, this.#report);
    fill(this.#title, id);
    fill(this.#scroller.content, h("p", "divider", "Loading…"));
    this.element = h("section", "conversation",
      h("header", {}, backLink(), this.#title, this.#facts, this.buttons),
      this.#details.element,
      this.#connection,
      this.#scroller.element,
      this.composer);

    this.#keepReading();
    // The stream reports a lost connection, so failures of this load are not shown.
    keepLoading(h("div"), signal, 3000, () => this.#loadFacts());
  }

  /**
   * Adds older events. A timeline can only grow at its end, so it is built again.
   * @param {number} before
   */
  async #loadBefore(before) {
    const earlier = await getWholeTurnsBefore(this.id, before, this.signal);
    this.#events = [...earlier, ...this.#events];
    this.timeline = new Timeline(this.id);
    for (const event of this.#events) this.timeline.add(event);

    const first = this.#events[0];
    if (first.seq > 1) {
      fill(this.#earlier, action("Show earlier events", this.#report, () => this.#loadBefore(first.seq)));
    } else {
      fill(this.#earlier, "Opened ", timeOf(first.time));
    }
    this.#scroller.extendUpwards(this.#earlier, this.timeline.element);
    this.#hasBeenShown = true;
    this.#showControls(true);
  }

  /** @param {boolean} exists */
  #showControls(exists) {
    for (const part of [this.buttons, this.#facts, this.composer]) part.hidden = !exists;
    if (!exists) this.#details.close();
  }

  /** @param {Refusal} refusal */
  #showAbsence({ status, message }) {
    this.#events = [];
    this.#factsSeq = -1;
    this.timeline = new Timeline(this.id);
    this.#showControls(false);
    fill(this.#title, this.id);
    fill(this.#connection);
    let notice = emptyState("There is no such session", "Check its id, and the tenant. It may have been deleted.");
    if (status === 403) notice = emptyState("This session cannot be shown", message);
    else if (this.#hasBeenShown) notice = emptyState("This session was deleted", "Its turns were cancelled.");
    fill(this.#scroller.content, notice);
  }

  /** The server ends each stream within a minute, and sooner if nothing runs, so it is opened again and again. */
  async #keepReading() {
    let lastNews = Date.now();
    while (!this.signal.aborted) {
      try {
        const seenBefore = this.#events.length;
        await watchingChanges(async (changed) => {
          if (!this.#events.length) await this.#loadBefore(afterLastSeq);
          await readNews(this.id, this.#events[this.#events.length - 1].seq, this.signal, (frame) => this.#take(frame));
          if (this.#events.length !== seenBefore) lastNews = Date.now();
          await Promise.race([changed, pause(quietPause(lastNews))]);
        });
      } catch (error) {
        if (error instanceof Refusal && error.final) {
          this.#showAbsence(error);
          await pause(30_000);
          continue;
        }
        if (!this.#connection.hasChildNodes()) {
          fill(this.#connection, problem("The connection was lost. Reconnecting…"));
        }
        await pause(2000);
      }
    }
  }

  /** @param {{name?: string, data: any}} frame */
  #take({ name, data }) {
    if (name === "open") {
      fill(this.#connection);
    } else if (name === "delta") {
      this.timeline.addDelta(data);
    } else {
      this.#events.push(data);
      this.timeline.add(data);
    }
    if (/^(session|turn|approval|resolution|usage)\./.test(name ?? "")) announceSoon();
  }

  /** Loads what the events do not say: the session's status and cost, and how its running turn is doing. */
  async #loadFacts() {
    const upToDate = !this.timeline.open.length && this.#factsSeq === this.#events.at(-1)?.seq;
    if (upToDate) return;
    /** @type {Session} */
    const session = await get(this.path, this.signal);
    this.#factsSeq = session.last_seq;
    this.#details.show(session);
    fill(this.#title, session.title ?? session.id);
    fill(this.#facts,
      badge(session.status),
      session.title && h("code", {}, session.id),
      h("span", {}, session.agent),
      session.user && h("span", {}, session.user),
      session.parent_id && linkToSession(session.parent_id, "Open its parent"),
      costOf(session.usage));

    const [id] = this.timeline.open;
    if (id) this.timeline.showProgress(await get(turnPath({ session_id: this.id, id }), this.signal));
  }
}
