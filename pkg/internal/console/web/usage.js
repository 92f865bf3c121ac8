// The bill, as charts and tables.

const dayMS = 864e5;

/** @param {number} ms */
const dateOf = (ms) => new Date(ms).toISOString().slice(0, 10);

/** @returns {Record<string, [number, number]>} */
function usagePeriods() {
  const now = new Date(), month = (/** @type {number} */ ahead) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + ahead);
  const tomorrow = Math.floor(now.getTime() / dayMS + 1) * dayMS;
  return { "Last 30 days": [tomorrow - 30 * dayMS, tomorrow], "Last 7 days": [tomorrow - 7 * dayMS, tomorrow], "This month": [month(0), month(1)], "Last month": [month(-1), month(0)] };
}

/** Charts are in dollars if everything has a price, and else in tokens. @param {Total} total */
function measureFor(total) {
  return total.cost_usd === null
    ? { name: "Tokens", of: tokensOf, format: formatCount }
    : { name: "Cost", of: (/** @type {Usage} */ usage) => Number(usage.cost_usd), format: formatUSD };
}

/** @param {Total | undefined} total @param {number} share */
function bar(total, share) {
  const element = h("span", { class: "bar", "data-status": total?.status });
  element.style.setProperty("--share", `${Math.max(0, share || 0) * 100}%`);
  return element;
}

/** @param {UsageReport} report @param {[number, number]} period */
function dayChart({ data, total }, [from, to]) {
  const measure = measureFor(total), top = Math.max(0, ...data.map(measure.of));
  const days = Array.from({ length: (to - from) / dayMS }, (_, i) => dateOf(from + i * dayMS));
  return h("section", "card",
    h("header", {}, h("h2", {}, `${measure.name} by day`), h("span", "muted push legend", bar(undefined, 1), " final ", bar({ ...total, status: "pending" }, 1), " pending or unknown")),
    h("div", "chart", h("div", "scale muted", [top, top / 2, 0].map((value) => h("span", {}, measure.format(measure.name === "Cost" ? value : Math.round(value))))),
      h("div", { class: "days", role: "list" }, days.map((day) => {
        const group = data.find((other) => other.day === day);
        const label = `${day}: ${group ? `${measure.format(measure.of(group))}, ${group.turns} turns, ${group.status}` : "nothing"}`;
        return h("div", { role: "listitem", title: label, "aria-label": label, tabindex: group && 0 }, group && bar(group, measure.of(group) / top));
      })),
      h("div", "axis muted", [0, days.length >> 1, days.length - 1].map((i) =>
        h("span", {}, new Date(days[i]).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" }))))));
}

/** @param {UsageReport} report @param {"agent" | "model"} by */
function shareChart({ data, total }, by) {
  const measure = measureFor(total), groups = [...data].sort((a, b) => measure.of(b) - measure.of(a));
  return h("section", "card", h("header", {}, h("h2", {}, `By ${by}`)),
    table([by, "Turns", "Tokens", "Cost"], groups.map((group) => [
      [group[by] ?? "unnamed", h("div", "track", bar(group, measure.of(group) / measure.of(groups[0])))],
      formatCount(group.turns), formatCount(group.output_tokens === null ? null : tokensOf(group)), costOf(group),
    ]), "figures"));
}

/** @param {AbortSignal} signal */
function usageView(signal) {
  const report = h("div"), body = h("div", "cards", h("p", "muted", "Loading…"));
  const choice = h("select", { "aria-label": "Period", onchange: () => refresh() }, Object.keys(usagePeriods()).map((name) => h("option", {}, name)));
  const query = () => `from=${dateOf(usagePeriods()[choice.value][0])}&to=${dateOf(usagePeriods()[choice.value][1])}`;
  let shown = "";
  /** @type {() => Promise<void>} */
  const refresh = keepLoading(report, signal, 30_000, async () => {
    const asked = query();
    /** @type {UsageReport[]} */
    const reports = await Promise.all(["day", "agent", "model"].map((by) => get(`usage?${asked}&group_by=${by}`, signal)));
    if (asked !== query() || shown === (shown = JSON.stringify(reports))) return;
    const [days, agents, models] = reports, { total } = days;
    const tile = (/** @type {string} */ name, /** @type {Child} */ value) => h("div", "card tile", h("span", "muted", name), h("strong", {}, value));
    fill(body, !days.data.length ? emptyState("No usage in this period", "Each turn’s tokens and cost appear here as the provider reports them.") : [
      h("div", "tiles", tile("Cost", costOf(total)), tile("Tokens", formatCount(total.output_tokens === null ? null : tokensOf(total))),
        tile("Turns", formatCount(total.turns)), tile("Turns pending / unknown", `${total.turns_pending} / ${total.turns_unknown}`)),
      dayChart(days, usagePeriods()[choice.value]), h("div", "pair", shareChart(agents, "agent"), shareChart(models, "model")),
      h("p", "muted", "Days are UTC, by the time of recording. A pending figure may still rise."),
    ]);
  });
  const csv = action("Download CSV", report, () => download(`usage?${query()}&group_by=day,agent,model&format=csv`, "usage.csv"));
  return h("div", "page", h("header", {}, h("h1", {}, "Usage"), h("span", "push buttons", choice, csv)), report, body);
}
