// The frame around the views, and moving between them.

/** @param {string[]} scopes */
const forKeysWith = (...scopes) => () => !isToken() && scopes.some(may);

/** @type {Record<string, {title: string, isOffered: () => boolean, show: (signal: AbortSignal) => HTMLElement}>} */
const views = {
  sessions: { title: "Sessions", isOffered: forKeysWith("read"), show: sessionsView },
  session: { title: "Session", isOffered: () => isToken() && may("read"), show: ownSessionView },
  now: { title: "Now", isOffered: forKeysWith("read"), show: nowView },
  approvals: { title: "Approvals", isOffered: forKeysWith("read", "approve"), show: approvalsView },
  results: { title: "Results", isOffered: () => may("results") && !may("read"), show: resultsView },
  failures: { title: "Failures", isOffered: forKeysWith("read", "admin"), show: failuresView },
  batches: { title: "Batches", isOffered: forKeysWith("read"), show: batchesView },
  scheduled: { title: "Scheduled", isOffered: forKeysWith("read"), show: scheduledView },
  usage: { title: "Usage", isOffered: forKeysWith("usage"), show: usageView },
  keys: { title: "Keys", isOffered: forKeysWith("admin"), show: keysView },
  status: { title: "Status", isOffered: forKeysWith("read", "admin"), show: statusView },
};

const offeredViews = () => Object.keys(views).filter((name) => views[name].isOffered());

const brand = () => h("span", "brand", h("span", { class: "logo", "aria-hidden": "true" }), "Turnbook");

/** @param {AbortSignal} signal */
function showShell(signal) {
  const main = h("main", { tabindex: -1 });
  const waitingCount = h("span", "count");
  const links = offeredViews().map((name) =>
    h("a", { href: "#/" + name }, views[name].title, name === "approvals" && waitingCount));
  const signOutButton = h("button", { onclick: () => signOut() }, "Sign out");
  fill(document.body,
    h("header", "top",
      h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
      brand(),
      h("nav", { "aria-label": "Views" }, links),
      h("span", "push buttons", tenantPicker(signal), signOutButton)),
    main,
    currentWorkspace().notices);
  followAddress(main, links, signal);
  if (views.approvals.isOffered()) keepCounting(waitingCount, signal);
}

/**
 * Keeps the view that the address names in main, or else the first that the credential is offered.
 * @param {HTMLElement} main
 * @param {HTMLAnchorElement[]} links
 * @param {AbortSignal} signal
 */
function followAddress(main, links, signal) {
  /** @type {string | undefined} */
  let shownName;
  let shown = new AbortController();

  function showView() {
    const asked = location.hash.split("/")[1] ?? "";
    const offered = offeredViews();
    const name = offered.includes(asked) ? asked : offered[0] ?? "";
    if (name === shownName) return;
    shownName = name;
    shown.abort();
    shown = new AbortController();

    const { title, show } = views[name] ?? { title: "Signed in", show: nothingToShowView };
    document.title = `${title} · Turnbook`;
    for (const link of links) link.ariaCurrent = link.hash === "#/" + name ? "page" : null;
    fill(main, show(AbortSignal.any([signal, shown.signal])));
  }
  addEventListener("hashchange", showView, { signal });
  showView();
}

/**
 * Shows how many calls wait for a person. The count is only a hint, so a failure to load it is not shown.
 * @param {HTMLElement} count
 * @param {AbortSignal} signal
 */
function keepCounting(count, signal) {
  keepLoading(h("div"), signal, 10_000, async () => {
    const page = await getUpTo("approvals", signal, 20);
    const more = page.next_cursor ? "+" : "";
    fill(count, page.data.length > 0 && `${page.data.length}${more}`);
  });
}
