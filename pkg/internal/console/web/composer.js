// Writing a message, and sending it once.

function randomID() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** A message that has not been sent. A send that seems to fail may have arrived, so a repeat must use the same ids. */
class Draft {
  /** The box moves from view to view, so a send that ends after a change of view still clears it. */
  box = h("textarea", { "aria-label": "Message", placeholder: "Write a message", rows: 1 });
  /** The agent that was chosen, if the message opens a session. */
  agent = "";
  /** The end user whom that session is for, if any. */
  user = "";
  /** @type {Map<string, string>} */
  #ids = new Map();

  /**
   * Returns a random id, which is the same for the same purpose until a send succeeds.
   * @param {string[]} purpose
   */
  idFor(...purpose) {
    const name = JSON.stringify(purpose);
    const id = this.#ids.get(name) ?? randomID();
    this.#ids.set(name, id);
    return id;
  }

  /**
   * @param {string} sessionID
   * @param {string} text
   */
  async send(sessionID, text) {
    const ids = this.#ids;
    const body = { input: text, agent: this.agent || undefined, user: this.user || undefined, stream: true };
    await post(`${sessionPath(sessionID)}/turns`, body, { "Idempotency-Key": this.idFor("turn", sessionID, text) });
    announceChange();
    // A repeat of this send was answered first, so the box already belongs to the next message.
    if (ids !== this.#ids) return;
    this.#ids = new Map();
    if (this.box.value.startsWith(text)) this.box.value = this.box.value.slice(text.length).trimStart();
  }
}

/**
 * @param {Draft} draft
 * @param {(text: string) => Promise<unknown>} send
 * @param {HTMLElement} report Where a failure is shown.
 */
function composer({ box }, send, report) {
  if (!may("turns")) return h("p", "composer muted", "Sending a turn needs a key with the scope turns.");
  const sendText = async () => {
    if (box.value.trim()) await send(box.value);
  };
  const button = action("Send", report, sendText, "primary");
  // Assigning replaces the handler of the view that the box was last in.
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    button.click();
  };
  return h("div", "composer", report, h("div", "row", box, button));
}
