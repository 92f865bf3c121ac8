// Choosing which sessions are listed.

/**
 * Splits key=value. Without an equals sign, both are empty.
 * @param {string} text
 */
function splitPair(text) {
  const at = text.indexOf("=");
  return at < 0 ? ["", ""] : [text.slice(0, at).trim(), text.slice(at + 1).trim()];
}

/** The search of one tenant. Its fields move from view to view, so it is still there on the way back. */
class Search {
  #box = h("input", { type: "search", "aria-label": "Search", placeholder: "An id, or order=1042" });
  #user = h("input", { maxlength: 256 });
  #agent = h("input", { maxlength: 128 });
  #status = h("select", {},
    h("option", { value: "" }, "any"), ["running", "waiting", "idle"].map((status) => h("option", {}, status)));
  #first = h("input", { type: "date" });
  #last = h("input", { type: "date" });
  #summary = h("summary", {}, "Filters");
  /** The query of the list. */
  query = "";
  onChange = () => {};

  constructor() {
    const clear = h("button", { type: "button", onclick: () => this.#clear() }, "Clear");
    const filters = h("div", "form",
      field("User", this.#user), field("Agent", this.#agent), field("Status", this.#status),
      field("Opened from (UTC)", this.#first), field("Until", this.#last), clear);
    this.element = h("div", { class: "search", onchange: () => this.#apply() },
      h("header", {}, this.#box, may("turns") && h("a", { class: "button primary", href: "#/new" }, "New")),
      h("details", {}, this.#summary, filters));
    this.#box.addEventListener("keydown", (event) => {
      const text = this.#box.value.trim();
      if (event.key === "Enter" && text && !text.includes("=")) location.hash = sessionLink(text);
    });
    this.#box.addEventListener("input", () => this.#box.value || this.#apply());
  }

  #clear() {
    const controls = [this.#box, this.#user, this.#agent, this.#status, this.#first, this.#last];
    for (const control of controls) control.value = "";
    this.#apply();
  }

  #apply() {
    const dayAfterLast = this.#last.value && dateOf(this.#last.valueAsNumber + dayMS);
    const all = {
      user: this.#user.value.trim(), agent: this.#agent.value.trim(), status: this.#status.value,
      from: this.#first.value, to: dayAfterLast,
    };
    const filters = Object.entries(all).filter(([, value]) => value);
    fill(this.#summary, "Filters", filters.length > 0 && ` (${filters.length})`);
    const [key, value] = splitPair(this.#box.value);
    if (key) filters.push([`metadata.${key}`, value]);
    const query = new URLSearchParams(filters).toString();
    if (query === this.query) return;
    this.query = query;
    this.onChange();
  }
}
