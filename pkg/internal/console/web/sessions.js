// The list of sessions, beside the one that is open.

const sessionsPerPage = 30;

/** @param {string} id */
const sessionLink = (id) => "#/sessions/" + encodeURIComponent(id);

/** On a narrow screen, an open session hides the list. */
const backLink = () => !isToken() && h("a", { class: "back", href: "#/sessions" }, "← Sessions");

/** @param {Session} session */
function sessionSummary(session) {
  const who = [session.agent, session.user].filter(Boolean).join(" · ");
  return [
    h("strong", {}, session.title ?? session.id),
    badge(session.status),
    h("span", "muted", who, " · ", timeOf(session.updated_at)),
    costOf(session.usage),
    session.title && h("span", "muted mono", session.id),
  ];
}

/** @param {AbortSignal} signal */
function sessionList(signal) {
  const { search } = currentWorkspace();
  const report = h("div");
  const list = h("ul");
  const end = h("div", "end", h("p", "muted", "Loading…"));
  let count = sessionsPerPage;
  const more = action("Show more", report, () => {
    count += sessionsPerPage;
    return refresh();
  });

  function markOpenSession() {
    for (const link of list.querySelectorAll("a")) link.ariaCurrent = link.hash === location.hash ? "page" : null;
  }
  addEventListener("hashchange", markOpenSession, { signal });

  /** @type {() => Promise<void>} */
  const refresh = keepLoading(report, signal, 10_000, async () => {
    const { query } = search;
    /** @type {Page<Session>} */
    const page = await getUpTo(query ? `sessions?${query}` : "sessions", signal, count);
    if (query !== search.query) return;
    reconcile(list, page.data, ({ id }) => id, ({ id }) => h("li", {}, h("a", { href: sessionLink(id) })));
    for (const [i, session] of page.data.entries()) fill(list.children[i].children[0], sessionSummary(session));
    markOpenSession();
    // Putting the button in again would take its focus.
    if (page.next_cursor && more.isConnected) return;
    const none = query
      ? emptyState("No session matches", "A value must match whole, with its capitals.")
      : emptyState("No sessions yet", "Start one here, or send a turn through the API.");
    fill(end, page.next_cursor ? more : !page.data.length && none);
  });
  search.onChange = () => {
    count = sessionsPerPage;
    fill(list);
    fill(end, h("p", "muted", "Loading…"));
    refresh();
  };
  return h("section", { class: "list", "aria-label": "Sessions" },
    h("h1", "unseen", "Sessions"), search.element, report, list, end);
}

/**
 * All that a session token can see.
 * @param {AbortSignal} signal
 */
function ownSessionView(signal) {
  return new Conversation(account.caller.session_id ?? "", signal).element;
}

/** @param {AbortSignal} signal */
function sessionsView(signal) {
  const pane = h("div", "pane");
  const view = h("div", "sessions", sessionList(signal), pane);
  let shown = new AbortController();

  function showPane() {
    shown.abort();
    shown = new AbortController();
    const paneSignal = AbortSignal.any([signal, shown.signal]);
    const [, name, encodedID] = location.hash.split("/");
    const isOpen = name === "new" || Boolean(encodedID);
    view.classList.toggle("open", isOpen);
    if (encodedID) {
      // Unlike decodeURIComponent, this does not throw on a mistyped address.
      const id = new URLSearchParams("id=" + encodedID).get("id") ?? "";
      fill(pane, new Conversation(id, paneSignal).element);
    } else {
      fill(pane, newConversation(paneSignal));
    }
    if (isOpen) pane.querySelector("textarea")?.focus();
  }
  addEventListener("hashchange", showPane, { signal });
  showPane();
  return view;
}
