// What the page keeps for a tenant while the views change. It lasts until the person signs out.

class Workspace {
  notices = h("section", { class: "notices", "aria-label": "Notices" });
  search = new Search();
  /** @type {Map<string, Draft>} */
  #drafts = new Map();

  /** @param {string} sessionID It is empty for a session that has yet to be opened. */
  draft(sessionID) {
    const draft = this.#drafts.get(sessionID) ?? new Draft();
    this.#drafts.set(sessionID, draft);
    return draft;
  }

  /**
   * Shows a notice until the person dismisses it.
   * @param {Child[]} content
   */
  notify(...content) {
    const dismiss = h("button", { type: "button" }, "Dismiss");
    const notice = h("div", { class: "problem", role: "alert" }, h("span", {}, content), dismiss);
    dismiss.addEventListener("click", () => notice.remove());
    this.notices.prepend(notice);
    this.notices.scrollTop = 0;
  }
}

/** @type {Map<string, Workspace>} */
const workspaces = new Map();

/** Call this before waiting for anything, since the tenant may change during the wait. */
function currentWorkspace() {
  const workspace = workspaces.get(account.caller.tenant) ?? new Workspace();
  workspaces.set(account.caller.tenant, workspace);
  return workspace;
}
