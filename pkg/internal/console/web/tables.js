// Tables, and the sections that keep one up to date.

/**
 * On a narrow screen each cell is shown under its label.
 * @param {string[]} headings
 * @param {Child[]} cells
 */
const rowOf = (headings, cells) => h("tr", {}, cells.map((cell, i) => h("td", { "data-label": headings[i] }, cell)));

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
function table(headings, rows, kind = "stacks") {
  const head = h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody", {}, rows.map((cells) => rowOf(headings, cells)));
  return h("div", { class: "scrolls", tabindex: 0 }, h("table", kind, head, body));
}

/**
 * Replaces only the cells whose text has changed, so that a button keeps its focus.
 * @param {Element} row
 * @param {Element} latest
 */
function updateRow(row, latest) {
  for (const [i, cell] of [...latest.children].entries()) {
    if (cell.textContent !== row.children[i].textContent) row.children[i].replaceWith(cell);
  }
}

/**
 * A table that keeps itself up to date.
 * @template {{id?: string, name?: string | null}} T
 * @param {AbortSignal} signal
 * @param {object} section
 * @param {string} section.title
 * @param {() => Promise<Page<T>>} section.load
 * @param {string[]} section.headings
 * @param {(item: T, report: HTMLElement) => Child[]} section.row
 * @param {string} section.none What to say if there are no rows.
 * @param {number} [section.everyMS]
 */
function liveSection(signal, { title, load, headings, row, none, everyMS = 15_000 }) {
  const report = h("div");
  const loadReport = h("div");
  const shown = table(headings, []);
  const body = /** @type {HTMLElement} */ (shown.querySelector("tbody"));
  const note = h("p", "muted", "Loading…");
  shown.hidden = true;
  keepLoading(loadReport, signal, everyMS, async () => {
    const { data, next_cursor } = await load();
    /** @param {T} item */
    const make = (item) => rowOf(headings, row(item, report));
    reconcile(body, data, (item) => item.id ?? item.name ?? "", make);
    for (const [i, item] of data.entries()) updateRow(body.children[i], make(item));
    shown.hidden = !data.length;
    fill(note, next_cursor ? "There are more than these." : !data.length && none);
  });
  return h("section", "card", h("header", {}, h("h2", {}, title)), loadReport, report, shown, note);
}

/**
 * @param {string} title
 * @param {Child[]} sections
 */
const pageOf = (title, ...sections) => h("div", "page", h("h1", {}, title), h("div", "cards", sections));
