// Batches, with their progress and their failures.

const batchesShown = 50;

/** @param {Batch} batch */
function progressOf({ counts }) {
  const ended = counts.completed + counts.failed + counts.cancelled;
  const others = /** @type {const} */ (["waiting", "failed", "cancelled"])
    .filter((status) => counts[status] > 0)
    .map((status) => [" ", badge(status, `${formatCount(counts[status])} ${status}`)]);
  const bar = h("progress", { max: counts.total, value: ended, "aria-label": "Items that have ended" });
  return [bar, ` ${formatCount(ended)} of ${formatCount(counts.total)}`, others];
}

/**
 * @param {Batch} batch
 * @param {HTMLElement} report
 */
function batchRow(batch, report) {
  const path = "batches/" + encodeURIComponent(batch.id);
  /** @param {string} verb */
  const ask = (verb) => () => post(`${path}/${verb}`).then(announceChange);
  const buttons = h("span", "buttons",
    action("Results", report, () => download(`${path}/results`, `${batch.id}.jsonl`)),
    may("turns") && batch.counts.failed > 0 && guardedAction("Retry failed", report, ask("retry")),
    may("turns") && batch.status === "running" && guardedAction("Cancel", report, ask("cancel"), "danger"));
  const name = [h("strong", {}, batch.id), h("p", "muted", batch.agent, " · ", timeOf(batch.created_at))];
  return [name, badge(batch.status), progressOf(batch), costOf(batch.usage), buttons];
}

/** @param {AbortSignal} signal */
function batchesView(signal) {
  const batches = liveSection(signal, {
    title: `The latest ${batchesShown}`,
    load: () => getUpTo("batches", signal, batchesShown),
    headings: ["Batch", "Status", "Ended", "Cost", "Action"],
    row: batchRow,
    none: "There is no batch yet. Send one with turnbook batch, or through the API.",
    everyMS: 5000,
  });
  return pageOf("Batches", batches);
}
