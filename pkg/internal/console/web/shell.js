// The frame around the views, and moving between them.

/** @type {Record<string, {title: string, scopes: string[], show: (signal: AbortSignal) => HTMLElement}>} */
const views = {
  sessions: { title: "Sessions", scopes: ["read"], show: sessionsView },
  approvals: { title: "Approvals", scopes: ["read", "approve"], show: approvalsView },
  batches: { title: "Batches", scopes: ["read"], show: batchesView },
  scheduled: { title: "Scheduled", scopes: ["read"], show: scheduledView },
  usage: { title: "Usage", scopes: ["usage"], show: usageView },
  status: { title: "Status", scopes: ["read", "admin"], show: statusView },
};

const brand = () => h("span", "brand", h("span", { class: "logo", "aria-hidden": "true" }), "Turnbook");

/** @param {AbortSignal} signal */
function showShell(signal) {
  const main = h("main", { tabindex: -1 });
  const waitingCount = h("span", "count");
  const links = Object.entries(views).map(([name, view]) =>
    h("a", { href: "#/" + name }, view.title, name === "approvals" && waitingCount));
  const signOutButton = h("button", { onclick: () => signOut() }, "Sign out");
  fill(document.body,
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
    h("header", "top",
      brand(),
      h("nav", { "aria-label": "Views" }, links),
      h("span", "push buttons", tenantPicker(signal), signOutButton)),
    main,
    currentWorkspace().notices);
  followAddress(main, links, signal);
  if (views.approvals.scopes.some(may)) keepCounting(waitingCount, signal);
}

/**
 * Keeps the view that the address names in main.
 * @param {HTMLElement} main
 * @param {HTMLAnchorElement[]} links
 * @param {AbortSignal} signal
 */
function followAddress(main, links, signal) {
  let shownName = "";
  let shown = new AbortController();

  function showView() {
    const asked = location.hash.split("/")[1] ?? "";
    const name = Object.hasOwn(views, asked) ? asked : "sessions";
    if (name === shownName) return;
    shownName = name;
    shown.abort();
    shown = new AbortController();

    const { title, scopes, show } = views[name];
    document.title = `${title} · Turnbook`;
    for (const link of links) link.ariaCurrent = link.hash === "#/" + name ? "page" : null;
    if (scopes.some(may)) {
      fill(main, show(AbortSignal.any([signal, shown.signal])));
    } else {
      const hint = `It needs the scope ${scopes.join(" or ")}.`;
      fill(main, emptyState(`This key cannot see ${title.toLowerCase()}`, hint));
    }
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
