// Changing a session's title and metadata, and erasing its user.

/** @param {Session} session */
function editForms(session) {
  const report = h("div");
  const title = h("input", { value: session.title ?? "", maxlength: 512 });
  const pair = h("input", { placeholder: "order=1042" });
  async function save() {
    const [key, value] = splitPair(pair.value);
    if (pair.value.trim() && !key) throw new Error("Write key=value, or key= to remove a key.");
    const metadata = key ? { [key]: value || null } : {};
    // A colleague may have changed the title since it was shown here.
    const newTitle = title.value === title.defaultValue ? undefined : title.value.trim();
    await change("PATCH", sessionPath(session.id), { title: newTitle, metadata });
    title.defaultValue = title.value;
    pair.value = "";
    announceChange();
  }
  return formWith([field("Title", title), field("Set metadata", pair)], action("Save", report, save), report);
}

/** @param {string} user */
function eraseForm(user) {
  const report = h("div");
  const typed = h("input", { autocomplete: "off" });
  const workspace = currentWorkspace();
  async function erase() {
    if (typed.value.trim() !== user.trim()) throw new Error("That is not this session’s user, so nothing was done.");
    await change("DELETE", `users/${encodeURIComponent(user)}`);
    workspace.notify("The user is being erased. turnbook users erase shows when that has ended.");
    announceChange();
  }
  const label = "To erase this user and all of their sessions for good, type their id";
  return formWith(field(label, typed), action("Erase user", report, erase, "danger"), report);
}

class SessionDetails {
  element = h("section", { class: "details", hidden: true, "aria-label": "Details" });
  button = h("button", { type: "button", "aria-expanded": "false", onclick: () => this.#toggle() }, "Details");
  #metadata = h("div");
  /** @type {Session | undefined} */
  #session;

  /** @param {Session} session */
  show(session) {
    this.#session = session;
    const hasAny = Object.keys(session.metadata).length > 0;
    fill(this.#metadata, hasAny ? argumentsOf(session.metadata) : h("p", "muted", "It has no metadata."));
  }

  close() {
    this.element.hidden = true;
    this.button.ariaExpanded = "false";
  }

  #toggle() {
    const session = this.#session;
    if (!session || !this.element.hidden) {
      this.close();
      return;
    }
    this.element.hidden = false;
    this.button.ariaExpanded = "true";
    fill(this.element,
      this.#metadata,
      may("turns") && !isToken() && editForms(session),
      may("admin") && session.user && eraseForm(session.user));
  }
}
