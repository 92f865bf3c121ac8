// Small parts that several views use.

/** @param {string} status It sets the colour. */
const badge = (status, label = status) => h("span", { class: "badge", "data-status": status }, label);

/**
 * @param {string} title
 * @param {Child[]} hint
 */
const emptyState = (title, ...hint) => h("div", "empty", h("strong", {}, title), h("p", {}, hint));

/**
 * @param {unknown} error
 * @param {() => unknown} [retry]
 */
function problem(error, retry) {
  const message = error instanceof Error ? error.message : String(error);
  return h("div", { class: "problem", role: "alert" },
    h("span", {}, message),
    retry && h("button", { type: "button", onclick: retry }, "Try again"));
}

/**
 * Says for how long the server has not answered, once that is long enough to wonder about.
 * @param {HTMLElement} report
 * @returns {() => void} Ends the count.
 */
function countSlowWait(report) {
  const began = new Date().toISOString();
  const hint = h("p", "hint");
  const timer = setInterval(() => {
    if (Date.now() - Date.parse(began) < 3000) return;
    fill(hint, `The server has not answered for ${elapsedSince(began)}. Still waiting…`);
    if (!hint.parentNode) report.append(hint);
  }, 1000);
  return () => {
    clearInterval(timer);
    hint.remove();
  };
}

/**
 * A link, if this credential can follow it.
 * @param {string} id
 * @param {Child} [label]
 */
function linkToSession(id, label = id) {
  const mayRead = may("read") && (!isToken() || id === account.caller.session_id);
  return mayRead ? h("a", { href: sessionLink(id) }, label) : h("span", {}, label);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
const field = (label, control) => h("label", "field", h("span", "muted", label), control);

/**
 * A form that is sent by its one button, or by Enter in any of its fields.
 * @param {Child} fields
 * @param {HTMLElement} button
 * @param {HTMLElement} report
 */
function formWith(fields, button, report) {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const isInField = event.target instanceof HTMLInputElement;
    if (event.key === "Enter" && isInField && !event.isComposing) button.click();
  };
  return h("div", { class: "form", onkeydown }, fields, button, report);
}

/**
 * A button that takes one press at a time.
 * @param {string} label
 * @param {HTMLElement} report Where a failure is shown.
 * @param {() => Promise<unknown>} act
 */
function action(label, report, act, kind = "") {
  const button = h("button", { type: "button", class: kind }, label);
  button.addEventListener("click", async () => {
    if (button.ariaDisabled) return;
    // A button that is really disabled would lose the focus.
    button.ariaDisabled = "true";
    fill(report);
    const stopCounting = countSlowWait(report);
    await act().catch((error) => fill(report, problem(error)));
    stopCounting();
    button.ariaDisabled = null;
  });
  return button;
}
