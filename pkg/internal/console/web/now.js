// What is running or waiting now, in any session.

const turnsShown = 100;

/**
 * Each button belongs to one turn, so that a press meant for one cannot reach the next.
 * @param {{session_id: string, id: string}} turn
 * @param {HTMLElement} report
 */
function cancelButton(turn, report, label = "Cancel turn") {
  const cancel = () => post(`${turnPath(turn)}/cancel`).then(announceChange);
  return may("turns") && guardedAction(label, report, cancel, "danger");
}

/** @type {Record<string, string>} */
const pendingWords = {
  approval: "an approval of",
  resolution: "a person to say the outcome of",
  result: "the result of",
};

/**
 * Says what a turn is waiting for.
 * @param {Turn} turn
 * @param {string[]} runningTools Those that are known to be running.
 * @returns {Child}
 */
function waitsFor(turn, runningTools = []) {
  const { pending, last_error, next_attempt_at, last_heard_at } = turn;
  const nextTry = next_attempt_at && ["; next try ", timeOf(next_attempt_at)];
  if (turn.status === "queued") return "waiting for its turn";
  if (pending.length) {
    const all = new Set(pending.map(({ kind, name }) => `${pendingWords[kind]} ${visible(name)}`));
    return `waiting for ${[...all].join(", ")}`;
  }
  if (last_error) return [last_error.message, nextTry];
  if (nextTry) return ["waiting for the provider’s rate limit", nextTry];
  if (runningTools.length) return `waiting for ${[...new Set(runningTools)].map(visible).join(", ")}`;
  return last_heard_at && `the provider was last heard ${elapsedSince(last_heard_at)} ago`;
}

/**
 * @param {Turn} turn
 * @param {HTMLElement} report
 */
function unfinishedRow(turn, report) {
  const wake = () => post(`${turnPath(turn)}/wake`).then(announceChange);
  const buttons = [cancelButton(turn, report), may("admin") && turn.next_attempt_at && action("Try now", report, wake)];
  return [
    linkToSession(turn.session_id), badge(turn.status), elapsedSince(turn.created_at), waitsFor(turn),
    h("span", "buttons", buttons),
  ];
}

/** @param {AbortSignal} signal */
function nowView(signal) {
  return pageOf("Now", liveSection(signal, {
    title: "Turns that have not ended, oldest first",
    load: () => getUpTo("turns", signal, turnsShown),
    headings: ["Session", "Status", "For", "Progress", "Action"],
    row: unfinishedRow,
    none: "Nothing is running or waiting.",
    everyMS: 5000,
  }));
}
