// Signing in and out, and choosing a tenant.

/** Ends at a sign-out or a change of tenant. Whatever shows a tenant's data stops with it. */
let signedIn = new AbortController();

function start() {
  if (!account.key) {
    signOut();
    return;
  }
  signIn().catch((error) => {
    if (error.status === 401) signOut(error.message);
    else fill(document.body, h("main", "gate", problem(error, start)));
  });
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
  showShell(signal);
}

/** @param {string} [reason] */
function signOut(reason) {
  signedIn.abort();
  sessionStorage.clear();
  workspaces.clear();
  account.key = "";
  account.tenant = "";
  account.caller = nobody;
  showSignInForm(reason);
}

/** @param {string} [reason] */
function showSignInForm(reason) {
  const key = h("input", { id: "key", type: "password", autocomplete: "off", required: true });
  const report = h("div", {}, reason && problem(reason));
  const form = h("form", "card",
    h("h1", {}, brand()),
    h("label", { for: "key" }, "API key"),
    key,
    report,
    h("button", "primary", "Sign in"),
    h("p", "muted", "turnbook serve prints the key on its first start. It is kept in this tab only."));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    // The line that serve prints may be pasted whole.
    account.key = key.value.trim().replace(/^(export\s+)?TURNBOOK_API_KEY=/, "");
    const fitsInAHeader = /^[ -~]+$/.test(account.key);
    if (fitsInAHeader) signIn().catch((error) => fill(report, problem(error)));
    else fill(report, problem("This has characters that no key has. Paste it again."));
  });
  fill(document.body, h("main", "gate", form));
  key.focus();
}

/** @param {string} tenant */
function switchTenant(tenant) {
  account.tenant = tenant;
  // The picker already shows the new name, so the last tenant's data must go now.
  for (const part of document.querySelectorAll("main, .count")) fill(part);
  currentWorkspace().notices.remove();
  // The view stays. An open session belonged to the last tenant, so its id is dropped.
  const viewHash = location.hash.split("/").slice(0, 2).join("/");
  history.replaceState(null, "", viewHash || "#");
  start();
}

/** @param {AbortSignal} signal */
function tenantPicker(signal) {
  const present = account.caller.tenant;
  if (account.caller.kind !== "operator_key") return h("span", "muted", present);
  const picker = h("select", { "aria-label": "Tenant" }, h("option", {}, present));
  picker.addEventListener("change", () => switchTenant(picker.value));

  async function loadNames() {
    /** @type {Page<{name: string}>} */
    const page = await getUpTo("tenants", signal);
    const names = new Set(["default", present, ...page.data.map((tenant) => tenant.name)]);
    fill(picker, [...names].sort().map((name) => h("option", { selected: name === present }, name)));
  }
  // Without the list, the picker still names the present tenant.
  loadNames().catch(() => {});
  return picker;
}

addEventListener("DOMContentLoaded", () => {
  watchGuardedButtons();
  start();
});
