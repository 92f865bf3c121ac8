// Building elements. Strings only ever become text nodes or attributes, and the page's policy refuses anything else.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes | string} attributes A string is the class. @param {Child[]} children
 */
function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  fill(element, children);
  return element;
}

/** @param {Child} child @returns {(Node | string)[]} */
const flatten = (child) => (Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : []);

/** @param {Element} element @param {Child[]} children */
function fill(element, ...children) {
  element.replaceChildren(...flatten(children));
}

/**
 * Keeps the elements of the items that are still there, so that a refresh costs nobody their focus or their typing.
 * @template T @param {HTMLElement} parent @param {T[]} items @param {(item: T) => string} keyOf @param {(item: T) => HTMLElement} make
 */
function reconcile(parent, items, keyOf, make) {
  const keys = items.map(keyOf);
  const present = /** @type {HTMLElement[]} */ ([...parent.children]);
  present.filter((element) => !keys.includes(element.dataset.key ?? "")).forEach((element) => element.remove());
  items.forEach((item, i) => {
    const element = present.find((other) => other.dataset.key === keys[i]) ?? make(item);
    element.dataset.key = keys[i];
    if (parent.children[i] !== element) parent.insertBefore(element, parent.children[i] ?? null);
  });
}

/** @param {string} status */
const badge = (status, label = status) => h("span", { class: "badge", "data-status": status }, label);

/** @param {string} title @param {Child[]} hint */
const emptyState = (title, ...hint) => h("div", "empty", h("strong", {}, title), h("p", {}, hint));

/** @param {unknown} error @param {() => unknown} [retry] */
const problem = (error, retry) =>
  h("div", { class: "problem", role: "alert" }, h("span", {}, error instanceof Error ? error.message : String(error)),
    retry && h("button", { type: "button", onclick: retry }, "Try again"));

/** A button that takes one press at a time, and shows a failure in report. @param {string} label @param {HTMLElement} report @param {() => Promise<unknown>} act */
function action(label, report, act, kind = "") {
  const button = h("button", { type: "button", class: kind }, label);
  button.addEventListener("click", async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    fill(report);
    await act().catch((error) => fill(report, problem(error)));
    button.ariaDisabled = null;
  });
  return button;
}

/** Loads now and then, until signal ends. A failure is shown in report, beside whatever was loaded before. @param {HTMLElement} report @param {AbortSignal} signal @param {number} every @param {() => Promise<void>} load */
function keepLoading(report, signal, every, load) {
  /** @type {() => Promise<void>} */
  const refresh = () => load().then(() => fill(report), (error) => {
    if (!signal.aborted && !report.textContent?.startsWith(error.message)) fill(report, problem(error, refresh));
  });
  (async () => {
    for (; !signal.aborted; await pause(every)) await refresh();
  })();
  addEventListener("changed", refresh, { signal });
  return refresh;
}

/** Tells every list that it may be out of date. */
const announceChange = () => dispatchEvent(new Event("changed"));

/** @param {string[]} headings @param {Child[][]} rows */
const table = (headings, rows, kind = "") =>
  h("div", { class: "scrolls", tabindex: 0 }, h("table", kind,
    h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))))));
