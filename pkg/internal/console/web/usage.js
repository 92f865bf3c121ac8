// The usage view: the bill for a period.

/** @typedef {{from: number, to: number}} Period From one midnight in UTC up to another, in milliseconds. */

/** @returns {Record<string, Period>} */
function usagePeriods() {
  const now = new Date();
  const tomorrow = Math.floor(now.getTime() / dayMS + 1) * dayMS;
  /** @param {number} ahead */
  const monthStart = (ahead) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + ahead);
  return {
    "Last 30 days": { from: tomorrow - 30 * dayMS, to: tomorrow },
    "Last 7 days": { from: tomorrow - 7 * dayMS, to: tomorrow },
    "This month": { from: monthStart(0), to: monthStart(1) },
    "Last month": { from: monthStart(-1), to: monthStart(0) },
  };
}

/**
 * @param {string} name
 * @param {Child} value
 */
const tile = (name, value) => h("div", "card tile", h("span", "muted", name), h("strong", {}, value));

/** @param {UsageReport} byModel */
function unpricedNote({ data }) {
  const unpriced = data.filter((group) => group.cost_usd === null && tokensOf(group) > 0);
  const models = unpriced.map(({ model }) => model ?? "an unnamed model").join(", ");
  return models && h("p", "hint", `The cost leaves out tokens of ${models}, which had no price when they were used. ` +
    "Add one under prices in the config.");
}

/**
 * @param {UsageReport[]} reports
 * @param {Period} period
 */
function usageFigures([byDay, byAgent, byModel], period) {
  if (!byDay.data.length) {
    const hint = "Each turn’s tokens and cost appear here as the provider reports them.";
    return emptyState("No usage in this period", hint);
  }
  const { total } = byDay;
  return [
    h("div", "tiles",
      tile("Cost", costOf(total)),
      tile("Tokens", formatTokens(total)),
      tile("Turns", formatCount(total.turns)),
      tile("Turns pending / unknown", `${total.turns_pending} / ${total.turns_unknown}`)),
    unpricedNote(byModel),
    dayChart(byDay, period),
    h("div", "pair", shareChart(byAgent, "agent"), shareChart(byModel, "model")),
    h("p", "muted", "Days are UTC, by the time of recording. A pending figure may still rise."),
  ];
}

/** @param {AbortSignal} signal */
function usageView(signal) {
  const report = h("div");
  const body = h("div", "cards", h("p", "muted", "Loading…"));
  const options = Object.keys(usagePeriods()).map((name) => h("option", {}, name));
  const choice = h("select", { "aria-label": "Period" }, options);
  const period = () => usagePeriods()[choice.value];
  const query = () => `from=${dateOf(period().from)}&to=${dateOf(period().to)}`;

  let shown = "";
  const refresh = keepLoading(report, signal, 30_000, async () => {
    const asked = query();
    const requests = ["day", "agent", "model"].map((by) => get(`usage?${asked}&group_by=${by}`, signal));
    /** @type {UsageReport[]} */
    const reports = await Promise.all(requests);
    const periodChanged = asked !== query();
    const loaded = JSON.stringify(reports);
    if (periodChanged || loaded === shown) return;
    shown = loaded;
    fill(body, usageFigures(reports, period()));
  });
  choice.addEventListener("change", () => {
    // If the load fails, the last period's figures must not stay under this one's name.
    shown = "";
    fill(body);
    refresh();
  });

  const downloadCSV = () => download(`usage?${query()}&group_by=day,agent,model&format=csv`, "usage.csv");
  const buttons = h("span", "push buttons", choice, action("Download CSV", report, downloadCSV));
  return h("div", "page", h("header", {}, h("h1", {}, "Usage"), buttons), report, body, limitsSection(signal));
}
