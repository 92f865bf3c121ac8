// One open session: its header, its live timeline, and the box to write in.

const eventsPerPage = 300;

/** A reader who is within this many pixels of the timeline's end is following it. */
const followingDistance = 80;

class Conversation {
  /** @type {LedgerEvent[]} */
  #events = [];
  #facts = h("div", "facts");
  /** The session's last event when the facts were loaded. */
  #factsSeq = -1;
  #report = h("div");
  #connection = h("div");
  #earlier = h("div", "divider");
  #scroller = h("div", { class: "scroller", tabindex: 0, role: "log", "aria-label": "Timeline" });
  #cancel = h("span", { class: "cancel", hidden: true });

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
    const exportButton = action("Export", this.#report, () => download(`${this.path}/export`, `${id}.jsonl`), "push");
    fill(this.#scroller, h("p", "divider", "Loading…"));
    this.element = h("section", "conversation",
      h("header", {}, backLink(), h("h1", {}, id), this.#facts, exportButton),
      this.#connection,
      this.#scroller,
      composer(draft, (text) => draft.send(id, text), this.#report, this.#cancel));

    this.#keepBottomInView();
    this.#keepStreaming();
    // The stream reports a lost connection, so failures of this load are not shown.
    keepLoading(h("div"), signal, 3000, () => this.#loadFacts());
  }

  /** A notice takes room from the timeline, which must not count as scrolling away from its end. */
  #keepBottomInView() {
    const scroller = this.#scroller;
    let height = 0;
    const observer = new ResizeObserver(() => {
      scroller.scrollTop += Math.max(0, height - scroller.clientHeight);
      height = scroller.clientHeight;
    });
    observer.observe(scroller);
  }

  /**
   * Changes the timeline and stays at its end, unless the reader has scrolled away from there.
   * @param {() => unknown} change
   */
  #update(change) {
    const scroller = this.#scroller;
    const heightBefore = scroller.scrollHeight;
    const following = heightBefore - scroller.scrollTop - scroller.clientHeight < followingDistance;
    change();
    this.#showCancel();
    // Scrolling for no new content would only move buttons away from the pointer.
    if (following && scroller.scrollHeight !== heightBefore) scroller.scrollTop = scroller.scrollHeight;
  }

  /** Each turn gets a button of its own, so that a press meant for one turn cannot reach the next. */
  #showCancel() {
    const running = this.timeline.open.slice(0, 1);
    this.#cancel.hidden = !running.length;
    reconcile(this.#cancel, running, (turnID) => turnID, (turnID) =>
      guardedAction("Cancel turn", this.#report, () => post(`${this.path}/turns/${turnID}/cancel`), "danger"));
  }

  /**
   * Adds a page of older events. A timeline can only grow at its end, so it is built again.
   * @param {number} before
   */
  async #loadBefore(before) {
    const page = await getEventsBefore(this.id, before, eventsPerPage, this.signal);
    const scroller = this.#scroller;
    const fromEnd = this.#events.length ? scroller.scrollHeight - scroller.scrollTop : 0;
    this.#events = [...page.data, ...this.#events];
    this.timeline = new Timeline(this.id);
    for (const event of this.#events) this.timeline.add(event);

    const first = this.#events[0];
    if (page.has_more_before) {
      fill(this.#earlier, action("Show earlier events", this.#report, () => this.#loadBefore(first.seq)));
    } else {
      fill(this.#earlier, "Opened ", timeOf(first.time));
    }
    this.#update(() => fill(scroller, this.#earlier, this.timeline.element));
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  /** The server ends each stream within a minute, and sooner if nothing runs, so it is opened again and again. */
  async #keepStreaming() {
    let lastNews = Date.now();
    while (!this.signal.aborted) {
      try {
        const seenBefore = this.#events.length;
        await watchingChanges(async (changed) => {
          await this.#stream();
          if (this.#events.length !== seenBefore) lastNews = Date.now();
          await Promise.race([changed, pause(quietPause(lastNews))]);
        });
      } catch (error) {
        if (error instanceof Refusal && error.final) {
          this.#events = [];
          fill(this.#scroller, emptyState("This session cannot be shown", error.message));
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

  async #stream() {
    if (!this.#events.length) await this.#loadBefore(afterLastSeq);
    const last = this.#events[this.#events.length - 1];
    for await (const { name, data } of readFrames(this.id, last.seq, this.signal)) {
      if (name === "open") {
        fill(this.#connection);
      } else if (name === "delta") {
        this.#update(() => this.timeline.addDelta(data));
      } else {
        this.#events.push(data);
        this.#update(() => this.timeline.add(data));
      }
      if (/^(turn|approval|resolution|usage)\./.test(name ?? "")) announceSoon();
    }
  }

  /** Loads what the events do not say: the session's status and cost, and how its running turn is doing. */
  async #loadFacts() {
    const upToDate = !this.timeline.open.length && this.#factsSeq === this.#events.at(-1)?.seq;
    if (upToDate) return;
    /** @type {Session} */
    const session = await get(this.path, this.signal);
    this.#factsSeq = session.last_seq;
    fill(this.#facts,
      badge(session.status),
      h("span", {}, session.agent),
      session.user && h("span", {}, session.user),
      session.parent_id && linkToSession(session.parent_id, "Open its parent"),
      costOf(session.usage));

    if (!this.timeline.open.length) return;
    /** @type {Turn} */
    const turn = await get(`${this.path}/turns/${this.timeline.open[0]}`, this.signal);
    this.#update(() => this.timeline.showProgress(turn));
  }
}
