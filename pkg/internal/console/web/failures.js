// Failed turns and undelivered notifications.

/**
 * Sends a turn's input again, as a new turn of its session. The key makes that happen once, whoever asks.
 * @param {Turn} turn
 * @param {AbortSignal} signal
 */
async function retryTurn(turn, signal) {
  const page = await getEventsBefore(turn.session_id, turn.first_seq + 1, 1, signal);
  const { input, context, output_schema, metadata, instructions } = page.data[0].data;
  if (instructions) throw new Error("This turn had instructions of its own. Send it again from the app that sent it.");
  const body = { input, context, output_schema, metadata, stream: true };
  await post(`${sessionPath(turn.session_id)}/turns`, body, { "Idempotency-Key": `retry-${turn.id}` });
  if (!signal.aborted) location.hash = sessionLink(turn.session_id);
}

/**
 * @param {Turn} turn
 * @param {HTMLElement} report
 * @param {AbortSignal} signal
 */
function failedRow(turn, report, signal) {
  const mayRetry = may("turns") && turn.kind === "message";
  /** @type {Child} */
  let retry = mayRetry && guardedAction("Send again", report, () => retryTurn(turn, signal));
  // The batch would not count a turn that it had not started.
  if (turn.batch) retry = h("a", { href: "#/batches" }, `In the batch ${turn.batch.id}`);
  const cause = [h("strong", {}, turn.error?.code), h("p", "muted", turn.error?.message)];
  return [linkToSession(turn.session_id), timeOf(turn.ended_at ?? ""), cause, retry];
}

/**
 * @param {Undelivered} delivery
 * @param {HTMLElement} report
 */
function undeliveredRow({ id, target, session_id, notifications, attempts, last_error, gave_up_at }, report) {
  const retry = () => post(`notifications/undelivered/${encodeURIComponent(id)}/retry`).then(announceChange);
  const types = [...new Set(notifications.map(({ type }) => type))].join(", ");
  return [
    h("strong", {}, target),
    [types, session_id && [" in ", linkToSession(session_id)]],
    [timeOf(gave_up_at), h("p", "muted", `Attempt ${attempts}: ${last_error}`)],
    may("admin") && action("Retry", report, retry),
  ];
}

/** @param {AbortSignal} signal */
function failuresView(signal) {
  const turns = may("read") && liveSection(signal, {
    title: "Failed turns, newest first",
    load: () => /** @type {Promise<Page<Turn>>} */ (getUpTo("turns?status=failed", signal, turnsShown)),
    headings: ["Session", "Failed at", "Cause", "Action"],
    row: (turn, report) => failedRow(turn, report, signal),
    none: "No turn has failed.",
  });
  const notifications = liveSection(signal, {
    title: "Undelivered notifications",
    load: () => getUpTo("notifications/undelivered", signal, turnsShown),
    headings: ["Target", "About", "Given up", "Action"],
    row: undeliveredRow,
    none: "No notification has been given up.",
  });
  return pageOf("Failures", turns, notifications);
}
