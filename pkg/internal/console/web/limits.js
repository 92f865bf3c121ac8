// What is left of the tool limits and the monthly budgets, on the usage view.

/**
 * @param {string} name
 * @param {string} limit
 * @param {Allowance} allowance
 */
const limitRow = (name, limit, { per, used, left, resets_at }) => [
  name, limit, per.replace("arguments.", ""), used ?? "–", left ?? "–", resets_at ? timeOf(resets_at) : "–",
];

/** @param {Limits} limits */
function limitsTable({ data, budgets }) {
  const tools = data.map((limit) => {
    const period = limit.period ? ` each ${limit.period}` : "";
    return limitRow(limit.tool, `${limit.max} ${limit.sum ?? "calls"}${period}, then ${limit.then}`, limit);
  });
  const money = budgets.map((one) => limitRow(one.strict ? "Strict budget" : "Budget", `$${one.max} each month`, one));
  return table(["Of", "Limit", "Per", "Used", "Left", "Resets"], [...tools, ...money]);
}

/**
 * It stays hidden if the config has no limit.
 * @param {AbortSignal} signal
 */
function limitsSection(signal) {
  const report = h("div");
  const body = h("div");
  const user = h("input", { "aria-label": "User", placeholder: "User", maxlength: 256 });
  const session = h("input", { "aria-label": "Session", placeholder: "Session", maxlength: 128 });
  const header = h("header", {}, h("h2", {}, "Limits"), h("span", "push buttons", user, session));
  const section = h("section", { class: "card", hidden: true }, header, report, body);
  const query = () => new URLSearchParams({ user: user.value.trim(), session_id: session.value.trim() }).toString();

  const load = async () => {
    const asked = query();
    try {
      /** @type {Limits} */
      const limits = await get(`limits?${asked}`, signal);
      if (asked !== query()) return;
      section.hidden = !limits.data.length && !limits.budgets.length;
      fill(report);
      fill(body, limitsTable(limits));
    } catch (error) {
      // Figures for someone else must not stay under this name.
      fill(body);
      if (!signal.aborted) fill(report, problem(error, load));
    }
  };
  header.addEventListener("change", load);
  void load();
  return section;
}
