// Signing in, and moving between the views.

/** @type {Record<string, {title: string, scopes: string[], show: (signal: AbortSignal) => HTMLElement}>} */
const views = {
  sessions: { title: "Sessions", scopes: ["read"], show: sessionsView },
  approvals: { title: "Approvals", scopes: ["read", "approve"], show: approvalsView },
  usage: { title: "Usage", scopes: ["usage"], show: usageView },
  status: { title: "Status", scopes: ["read", "admin"], show: statusView },
};

let signedIn = new AbortController();

const brand = () => h("span", "brand", h("span", { class: "logo", "aria-hidden": "true" }), "Turnbook");

/** @param {string} [reason] */
function signOut(reason) {
  signedIn.abort();
  sessionStorage.clear();
  workspaces.clear();
  Object.assign(account, { key: "", tenant: "", caller: { id: "", kind: "", tenant: "", scopes: [] } });
  const key = h("input", { id: "key", type: "password", autocomplete: "off", required: true });
  const report = h("div", {}, reason && problem(reason));
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    // The line that serve prints may be pasted whole.
    account.key = key.value.trim().replace(/^(export\s+)?TURNBOOK_API_KEY=/, "");
    if (/^[ -~]+$/.test(account.key)) signIn().catch((error) => fill(report, problem(error)));
    else fill(report, problem("This has characters that no key has. Paste it again."));
  };
  fill(document.body, h("main", "gate", h("form", { class: "card", onsubmit }, h("h1", {}, brand()),
    h("label", { for: "key" }, "API key"), key, report, h("button", "primary", "Sign in"),
    h("p", "muted", "turnbook serve prints the key on its first start. It is kept in this tab only."))));
  key.focus();
}

/** Ends whatever the page was loading, and shows the account as it is now. A later call takes over from this one. */
async function signIn() {
  signedIn.abort();
  signedIn = new AbortController();
  const { signal } = signedIn;
  /** @type {Caller} */
  let caller;
  try {
    caller = await get("caller", signal);
  } catch (error) {
    if (!signal.aborted) throw error;
    return;
  }
  if (signal.aborted) return;
  account.caller = caller;
  sessionStorage.setItem("key", account.key);
  sessionStorage.setItem("tenant", account.tenant);
  const main = h("main", { tabindex: -1 }), waiting = h("span", "count");
  const links = Object.entries(views).map(([name, view]) => h("a", { href: "#/" + name }, view.title, name === "approvals" && waiting));
  fill(document.body, h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
    h("header", "top", brand(), h("nav", { "aria-label": "Views" }, links), h("span", "push buttons", tenantPicker(signal), h("button", { onclick: () => signOut() }, "Sign out"))),
    main, currentWorkspace().notices);

  let current = "", shown = new AbortController();
  const route = () => {
    const asked = location.hash.split("/")[1] ?? "", name = Object.hasOwn(views, asked) ? asked : "sessions", view = views[name];
    if (current === (current = name)) return;
    shown.abort();
    shown = new AbortController();
    document.title = `${view.title} · Turnbook`;
    links.forEach((link) => (link.ariaCurrent = link.hash === "#/" + name ? "page" : null));
    fill(main, view.scopes.some(may) ? view.show(AbortSignal.any([signal, shown.signal]))
      : emptyState("This key cannot see " + view.title.toLowerCase(), `It needs the scope ${view.scopes.join(" or ")}.`));
  };
  addEventListener("hashchange", route, { signal });
  route();
  if (!views.approvals.scopes.some(may)) return;
  keepLoading(h("div"), signal, 10_000, async () => {
    const page = await getUpTo("approvals", signal, 20);
    fill(waiting, page.data.length > 0 && page.data.length + (page.next_cursor ? "+" : ""));
  });
}

/** @param {AbortSignal} signal */
function tenantPicker(signal) {
  const present = account.caller.tenant;
  if (account.caller.kind !== "operator_key") return h("span", "muted", present);
  const picker = h("select", { "aria-label": "Tenant" }, h("option", {}, present));
  picker.addEventListener("change", () => {
    account.tenant = picker.value;
    // The picker already shows the new name, so the last tenant's data must go now.
    for (const part of document.querySelectorAll("main, .count")) fill(part);
    currentWorkspace().notices.remove();
    history.replaceState(null, "", location.hash.split("/").slice(0, 2).join("/") || "#");
    start();
  });
  getUpTo("tenants", signal).then((/** @type {Page<{name: string}>} */ page) => {
    const names = new Set(["default", present, ...page.data.map((tenant) => tenant.name)]);
    fill(picker, [...names].sort().map((name) => h("option", { selected: name === present }, name)));
  }, () => {});
  return picker;
}

function start() {
  if (!account.key) return signOut();
  signIn().catch((error) => (error.status === 401 ? signOut(error.message) : fill(document.body, h("main", "gate", problem(error, start)))));
}

addEventListener("DOMContentLoaded", () => {
  watchGuardedButtons();
  start();
});
