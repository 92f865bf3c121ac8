// Keeping what is on the page up to date.

/**
 * Waits for a time, and then until the tab is visible, since on AWS every request costs money.
 * @param {number} ms
 */
async function pause(ms) {
  await new Promise((done) => setTimeout(done, ms));
  while (document.hidden) {
    await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
  }
}

/**
 * Calls load now, at each interval, and when a change is announced.
 * @param {HTMLElement} report Where a failure is shown. What was loaded before it stays on the page.
 * @param {AbortSignal} signal Ends the loading.
 * @param {number} everyMS
 * @param {() => Promise<void>} load
 * @returns {() => Promise<void>} A function that loads at once.
 */
function keepLoading(report, signal, everyMS, load) {
  /** @param {Error} error */
  function showFailure(error) {
    // Showing the same failure again would take the focus from its button.
    if (signal.aborted || report.textContent?.startsWith(error.message)) return;
    fill(report, problem(error, refresh));
  }
  function refresh() {
    return load().then(() => fill(report), showFailure);
  }
  async function poll() {
    while (!signal.aborted) {
      await refresh();
      await pause(everyMS);
    }
  }
  poll();
  addEventListener("changed", refresh, { signal });
  return refresh;
}

/** Tells every list that it may be out of date. */
const announceChange = () => dispatchEvent(new Event("changed"));

let announcementTimer = 0;

/** Gathers a burst of changes into one announcement. */
function announceSoon() {
  clearTimeout(announcementTimer);
  announcementTimer = setTimeout(announceChange, 150);
}

/**
 * Runs work with a promise that is kept if a change is announced meanwhile.
 * @param {(changed: Promise<unknown>) => Promise<void>} work
 */
async function watchingChanges(work) {
  const listening = new AbortController();
  const changed = new Promise((done) => addEventListener("changed", done, { signal: listening.signal }));
  await work(changed).finally(() => listening.abort());
}

/**
 * How long to wait before asking for news again: a tenth of the time since there was any, from 250 ms to 5 s.
 * @param {number} lastNews
 */
const quietPause = (lastNews) => Math.min(5000, Math.max(250, (Date.now() - lastNews) / 10));
