// One session: its timeline, and the box to talk in.

const eventsPerPage = 300;

const backLink = () => h("a", { class: "back", href: "#/sessions" }, "← Sessions");

/** @param {AbortSignal} signal */
function newConversation(signal) {
  const workspace = currentWorkspace();
  const draft = workspace.draft("");
  const report = h("div");
  const agents = h("select", { id: "agent" });
  agents.addEventListener("change", () => {
    draft.agent = agents.value;
  });

  const loadAgents = async () => {
    /** @type {Page<Agent>} */
    const page = await getUpTo("agents", signal);
    fill(agents, page.data.map(({ name }) => h("option", { selected: name === draft.agent }, name)));
    draft.agent = agents.value;
  };
  const agentsLoaded = loadAgents().catch((error) => fill(report, problem(error)));

  /** @param {string} text */
  const send = async (text) => {
    await agentsLoaded;
    if (signal.aborted) return;
    // A session's agent cannot change, so each agent needs its own id.
    const id = "chat-" + draft.idFor("session", draft.agent).slice(0, 10);
    await draft.send(id, text);
    if (signal.aborted) return;
    // What was typed during the send belongs to the new session.
    workspace.draft(id).box.value = draft.box.value;
    draft.box.value = "";
    location.hash = sessionLink(id);
  };

  const choice = [h("label", { for: "agent" }, "with the agent "), agents];
  return h("section", "conversation",
    h("header", {}, backLink(), h("h1", {}, "New session")),
    h("div", "scroller", emptyState("Start a conversation", choice)),
    composer(draft, send, report));
}

/** @param {string} id @param {AbortSignal} signal */
function conversation(id, signal) {
  const facts = h("div", "facts"), report = h("div"), connection = h("div"), earlier = h("div", "divider");
  const scroller = h("div", { class: "scroller", tabindex: 0, role: "log", "aria-label": "Timeline" }, h("p", "divider", "Loading…"));
  const draft = currentWorkspace().draft(id);
  let timeline = new Timeline(id), events = /** @type {LedgerEvent[]} */ ([]);
  const cancel = h("span", { class: "cancel", hidden: true });
  /** Each turn gets a button of its own, so that a press meant for one turn cannot reach the next. */
  const showCancel = () => {
    const running = timeline.open.slice(0, 1);
    cancel.hidden = !running.length;
    reconcile(cancel, running, (turnID) => turnID, (turnID) =>
      guardedAction("Cancel turn", report, () => post(`${sessionPath(id)}/turns/${turnID}/cancel`), "danger"));
  };

  /** Stays at the end, unless the reader has scrolled away from it. @param {() => unknown} change */
  const following = (change) => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
    const before = scroller.scrollHeight;
    change();
    showCancel();
    // Scrolling for no new content would only move buttons away from the pointer.
    if (atEnd && scroller.scrollHeight !== before) scroller.scrollTop = scroller.scrollHeight;
  };
  // A notice takes room from the timeline, which must not count as scrolling away from its end.
  let height = 0;
  new ResizeObserver(() => {
    scroller.scrollTop += Math.max(0, height - scroller.clientHeight);
    height = scroller.clientHeight;
  }).observe(scroller);
  /** @param {number} before */
  const loadBefore = async (before) => {
    const page = await getEventsBefore(id, before, eventsPerPage, signal);
    const fromEnd = events.length ? scroller.scrollHeight - scroller.scrollTop : 0;
    events = [...page.data, ...events];
    timeline = new Timeline(id);
    events.forEach((event) => timeline.add(event));
    fill(earlier, page.has_more_before ? action("Show earlier events", report, () => loadBefore(events[0].seq)) : ["Opened ", timeOf(events[0].time)]);
    following(() => fill(scroller, earlier, timeline.element));
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  };
  const follow = async () => {
    if (!events.length) await loadBefore(afterLastSeq);
    for await (const { name, data } of readFrames(id, events[events.length - 1].seq, signal)) {
      if (name === "open") fill(connection);
      else if (name === "delta") following(() => timeline.addDelta(data));
      else following(() => events.push(data) && timeline.add(data));
      if (/^(turn|approval|resolution|usage)\./.test(name ?? "")) announceSoon();
    }
  };
  (async () => {
    for (let wait = 0; !signal.aborted; await pause(wait)) {
      wait = await follow().then(() => 250, (error) => {
        const final = error instanceof Refusal && error.final;
        if (final) {
          events = [];
          fill(scroller, emptyState("This session cannot be shown", error.message));
        } else if (!connection.hasChildNodes()) fill(connection, problem("The connection was lost. Reconnecting…"));
        return final ? 30_000 : 2000;
      });
    }
  })();
  keepLoading(h("div"), signal, 3000, async () => {
    if (facts.hasChildNodes() && !timeline.open.length && facts.dataset.seq === String(events.at(-1)?.seq)) return;
    /** @type {Session} */
    const session = await get(sessionPath(id), signal);
    facts.dataset.seq = String(session.last_seq);
    fill(facts, badge(session.status), h("span", {}, session.agent), session.user && h("span", {}, session.user), costOf(session.usage));
    if (!timeline.open.length) return;
    /** @type {Turn} */
    const turn = await get(`${sessionPath(id)}/turns/${timeline.open[0]}`, signal);
    following(() => timeline.showProgress(turn));
  });
  return h("section", "conversation",
    h("header", {}, backLink(), h("h1", {}, id), facts, action("Export", report, () => download(`${sessionPath(id)}/export`, `${id}.jsonl`), "push")),
    connection, scroller, composer(draft, (text) => draft.send(id, text), report, cancel));
}

let announcement = 0;

/** Gathers a burst of events into one refresh. */
function announceSoon() {
  clearTimeout(announcement);
  announcement = setTimeout(announceChange, 150);
}
