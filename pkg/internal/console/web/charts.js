// The charts of the usage view.

/**
 * Charts are in dollars if everything has a price. Otherwise they are in tokens.
 * @param {Total} total
 * @returns {{name: string, of: (usage: Usage) => number, format: (value: number) => string}}
 */
function measureFor(total) {
  if (total.cost_usd === null) {
    return { name: "Tokens", of: tokensOf, format: (count) => formatCount(Math.round(count)) };
  }
  return { name: "Cost", of: (usage) => Number(usage.cost_usd), format: formatUSD };
}

/**
 * @param {string} status A bar is hatched unless its figure is final.
 * @param {number} share From 0 to 1. It is NaN if every figure is 0.
 */
function bar(status, share) {
  const element = h("span", { class: "bar", "data-status": status });
  element.style.setProperty("--share", `${Math.max(0, share || 0) * 100}%`);
  return element;
}

/** @param {string} day */
const shortDate = (day) => new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });

/**
 * @param {UsageReport} report
 * @param {Period} period
 */
function dayChart({ data, total }, { from, to }) {
  const measure = measureFor(total);
  const highest = Math.max(0, ...data.map(measure.of));
  const days = Array.from({ length: (to - from) / dayMS }, (_, i) => dateOf(from + i * dayMS));

  /** @param {string} day */
  function column(day) {
    const group = data.find((other) => other.day === day);
    const figures = group ? `${measure.format(measure.of(group))}, ${group.turns} turns, ${group.status}` : "nothing";
    const label = `${day}: ${figures}`;
    return h("div", { role: "listitem", title: label, "aria-label": label, tabindex: group ? 0 : undefined },
      group && bar(group.status, measure.of(group) / highest));
  }

  const legend = h("span", "muted push legend", bar("final", 1), " final ", bar("pending", 1), " pending or unknown");
  const scale = [highest, highest / 2, 0].map((value) => h("span", {}, measure.format(value)));
  const axis = [0, Math.floor(days.length / 2), days.length - 1].map((i) => h("span", {}, shortDate(days[i])));
  return h("section", "card",
    h("header", {}, h("h2", {}, `${measure.name} by day`), legend),
    h("div", "chart",
      h("div", "scale muted", scale),
      h("div", { class: "days", role: "list" }, days.map(column)),
      h("div", "axis muted", axis)));
}

/**
 * @param {UsageReport} report
 * @param {"agent" | "model"} by
 */
function shareChart({ data, total }, by) {
  const measure = measureFor(total);
  const groups = [...data].sort((a, b) => measure.of(b) - measure.of(a));
  const rows = groups.map((group) => [
    [group[by] ?? "unnamed", h("div", "track", bar(group.status, measure.of(group) / measure.of(groups[0])))],
    formatCount(group.turns),
    formatTokens(group),
    costOf(group),
  ]);
  return h("section", "card",
    h("header", {}, h("h2", {}, `By ${by}`)),
    table([by, "Turns", "Tokens", "Cost"], rows, "figures"));
}
