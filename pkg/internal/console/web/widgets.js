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
    await act().catch((error) => fill(report, problem(error)));
    button.ariaDisabled = null;
  });
  return button;
}

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
function table(headings, rows, kind = "") {
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  const body = rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))));
  return h("div", { class: "scrolls", tabindex: 0 }, h("table", kind, h("thead", {}, head), h("tbody", {}, body)));
}
