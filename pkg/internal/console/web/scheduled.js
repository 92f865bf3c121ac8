// The turns that wait for their time, and the config's schedules.

/** @param {string} id */
const linkToSession = (id, label = id) => h("a", { href: sessionLink(id) }, label);

/**
 * @param {string} sessionID
 * @param {string} turnID
 * @param {HTMLElement} report
 */
function cancelScheduled(sessionID, turnID, report) {
  const cancel = () => post(`${sessionPath(sessionID)}/turns/${turnID}/cancel`).then(announceChange);
  return may("turns") && guardedAction("Cancel", report, cancel, "danger");
}

/**
 * @param {Turn} turn
 * @param {HTMLElement} report
 */
const scheduledTurnRow = ({ id, session_id, run_at }, report) => [
  timeOf(run_at ?? ""), linkToSession(session_id), cancelScheduled(session_id, id, report),
];

/** @param {Schedule} schedule */
function scheduleRow({ name, cron, timezone, agent, last_run, next_run_at }) {
  const last = last_run && [
    h("a", { href: sessionLink(last_run.session_id) }, timeOf(last_run.at)),
    last_run.error && h("p", "muted", last_run.error),
  ];
  const next = next_run_at && timeOf(next_run_at);
  return [h("strong", {}, name), [h("code", {}, cron), " ", timezone], agent, last ?? "–", next ?? "–"];
}

/** @param {AbortSignal} signal */
function scheduledView(signal) {
  const turns = statusSection(signal, {
    title: "The next turns",
    load: () => get("turns?status=scheduled&limit=100", signal),
    headings: ["Runs at", "Session", "Action"],
    row: scheduledTurnRow,
    none: "No turn waits for its time. Send one with run_at, or give an agent a timer tool.",
  });
  const schedules = statusSection(signal, {
    title: "Schedules",
    load: () => get("schedules", signal),
    headings: ["Name", "When", "Agent", "Last run", "Next run"],
    row: scheduleRow,
    none: "None is declared. Add one under schedules in the config.",
  });
  return h("div", "page", h("h1", {}, "Scheduled"), h("div", "cards", turns, schedules));
}
