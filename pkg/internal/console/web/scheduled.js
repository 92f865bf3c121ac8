// The turns that wait for their time, and the config's schedules.

/**
 * @param {Turn} turn
 * @param {HTMLElement} report
 */
const scheduledTurnRow = (turn, report) => [
  timeOf(turn.run_at ?? ""), linkToSession(turn.session_id), cancelButton(turn, report, "Cancel"),
];

/** @param {Schedule} schedule */
function scheduleRow({ name, cron, timezone, agent, last_run, next_run_at }) {
  const last = last_run && [
    linkToSession(last_run.session_id, timeOf(last_run.at)),
    last_run.error && h("p", "muted", last_run.error),
  ];
  const next = next_run_at && timeOf(next_run_at);
  return [h("strong", {}, name), [h("code", {}, cron), " ", timezone], agent, last ?? "–", next ?? "–"];
}

/** @param {AbortSignal} signal */
function scheduledView(signal) {
  const turns = liveSection(signal, {
    title: "The next turns",
    load: () => get("turns?status=scheduled&limit=100", signal),
    headings: ["Runs at", "Session", "Action"],
    row: scheduledTurnRow,
    none: "No turn waits for its time. Send one with run_at, or give an agent a timer tool.",
  });
  const schedules = liveSection(signal, {
    title: "Schedules",
    load: () => get("schedules", signal),
    headings: ["Name", "When", "Agent", "Last run", "Next run"],
    row: scheduleRow,
    none: "None is declared. Add one under schedules in the config.",
  });
  return pageOf("Scheduled", turns, schedules);
}
