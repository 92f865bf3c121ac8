// The list of sessions, beside the one that is open.

/** @param {string} id */
const sessionLink = (id) => "#/sessions/" + encodeURIComponent(id);

/** @param {AbortSignal} signal */
function sessionsView(signal) {
  const report = h("div"), list = h("ul"), end = h("div", "end", h("p", "muted", "Loading…")), pane = h("div", "pane");
  let count = 30, shown = new AbortController();
  const mark = () => list.querySelectorAll("a").forEach((link) => (link.ariaCurrent = link.hash === location.hash ? "page" : null));
  const more = action("Show more", report, async () => ((count += 30), refresh()));
  /** @type {() => Promise<void>} */
  const refresh = keepLoading(report, signal, 10_000, async () => {
    /** @type {Page<Session>} */
    const page = await getUpTo("sessions", signal, count);
    reconcile(list, page.data, (session) => session.id, (session) => h("li", {}, h("a", { href: sessionLink(session.id) })));
    page.data.forEach((session, i) => fill(list.children[i].children[0],
      h("strong", {}, session.title ?? session.id), badge(session.status),
      h("span", "muted", [session.agent, session.user].filter(Boolean).join(" · "), " · ", timeOf(session.updated_at)), costOf(session.usage)));
    if (!page.next_cursor || !more.isConnected) {
      fill(end, page.next_cursor && more, !page.data.length && emptyState("No sessions yet", "Start one here, or send a turn through the API."));
    }
    mark();
  });
  const goTo = h("input", { type: "search", "aria-label": "Open a session by its id", placeholder: "Open by id" });
  goTo.addEventListener("keydown", (event) => event.key === "Enter" && goTo.value.trim() && (location.hash = sessionLink(goTo.value.trim())));
  const view = h("div", "sessions",
    h("aside", { "aria-label": "Sessions" }, h("header", {}, goTo, h("a", { class: "button primary", href: "#/new" }, "New")), report, list, end), pane);
  const open = () => {
    const [, name, id] = location.hash.split("/");
    shown.abort();
    shown = new AbortController();
    const lasts = AbortSignal.any([signal, shown.signal]);
    view.classList.toggle("open", name === "new" || Boolean(id));
    fill(pane, id ? conversation(new URLSearchParams("id=" + id).get("id") ?? "", lasts) : newConversation(lasts));
    if (view.classList.contains("open")) pane.querySelector("textarea")?.focus();
    mark();
  };
  addEventListener("hashchange", open, { signal });
  open();
  return view;
}
