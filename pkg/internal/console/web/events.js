// Reading a session's events, by the page or as a stream.

/** The highest bound that the API takes for a page of events. */
const afterLastSeq = 2 ** 40;

const eventsPerPage = 300;

/** A browser opens six connections to an HTTP/1.1 server, for all of its tabs. The rest are left for requests. */
const streamSlots = 3;

/**
 * @param {string} sessionID
 * @param {number} before
 * @param {number} limit
 * @param {AbortSignal} signal
 * @returns {Promise<Page<LedgerEvent> & {has_more_before: boolean}>}
 */
function getEventsBefore(sessionID, before, limit, signal) {
  return get(`${sessionPath(sessionID)}/events?limit=${limit}&before=${before}`, signal);
}

/**
 * Reads a page of events, and those before it that its turns began with.
 * @param {string} sessionID
 * @param {number} before
 * @param {AbortSignal} signal
 */
async function getWholeTurnsBefore(sessionID, before, signal) {
  const page = await getEventsBefore(sessionID, before, eventsPerPage, signal);
  const cut = new Set(page.data.filter((event) => !mayFollowTheEnd(event)).map((event) => event.turn_id));
  cut.delete(undefined);
  for (const event of page.data) if (event.type === "turn.accepted") cut.delete(event.turn_id);
  /** @type {Turn[]} */
  const turns = await Promise.all([...cut].map((id = "") => get(turnPath({ session_id: sessionID, id }), signal)));
  const firstSeq = Math.min(...turns.map((turn) => turn.first_seq));

  let events = page.data;
  while (events[0].seq > firstSeq) {
    const earlier = await getEventsBefore(sessionID, events[0].seq, Math.min(1000, events[0].seq - firstSeq), signal);
    events = [...earlier.data, ...events];
  }
  return events;
}

/**
 * Reads what is new, as a stream if this tab may have one. A hidden tab gives its stream up.
 * @param {string} sessionID
 * @param {number} after
 * @param {AbortSignal} signal
 * @param {(frame: {name?: string, data: any}) => void} take
 */
async function readNews(sessionID, after, signal, take) {
  const streaming = new AbortController();
  const ended = AbortSignal.any([signal, streaming.signal]);
  document.addEventListener("visibilitychange", () => streaming.abort(), { signal: ended });
  const stream = async () => {
    for await (const frame of readFrames(sessionID, after, ended)) take(frame);
  };
  try {
    if (!document.hidden && await withStreamSlot(stream)) return;
  } catch (error) {
    if (!ended.aborted) throw error;
    return;
  } finally {
    streaming.abort();
  }
  /** @type {Page<LedgerEvent>} */
  const page = await get(`${sessionPath(sessionID)}/events?limit=1000&after=${after}`, signal);
  take({ name: "open", data: null });
  for (const event of page.data) take({ name: event.type, data: event });
}

/**
 * Runs work unless the other tabs have taken every slot, and reports whether it did.
 * @param {() => Promise<void>} work
 */
async function withStreamSlot(work) {
  // A page that is served over plain HTTP, from another machine, has no locks.
  if (!navigator.locks) return work().then(() => true);
  for (let slot = 0; slot < streamSlots; slot++) {
    const run = (/** @type {Lock | null} */ lock) => lock && work().then(() => true);
    if (await navigator.locks.request(`stream ${slot}`, { ifAvailable: true }, run)) return true;
  }
  return false;
}

/**
 * Yields a frame named "open", and then the frames of one connection. EventSource would not send the key.
 * The server ends the connection once nothing runs, since on AWS it holds a function.
 * @param {string} sessionID
 * @param {number} after
 * @param {AbortSignal} signal
 */
async function* readFrames(sessionID, after, signal) {
  const headers = { Accept: "text/event-stream" };
  const response = await request(`${sessionPath(sessionID)}/events?after=${after}&until=idle`, { signal, headers });
  yield { name: "open", data: null };

  const body = /** @type {ReadableStream<BufferSource>} */ (response.body);
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const chunk = await reader.read();
    if (chunk.done) return;
    unread += chunk.value;
    // A large frame comes in many chunks, and searching all of it for each would be slow.
    if (!chunk.value.includes("\n")) continue;
    const frames = unread.split("\n\n");
    unread = frames.pop() ?? "";
    for (const frame of frames) {
      const data = frameField(frame, "data: ");
      if (data) yield { name: frameField(frame, "event: "), data: parseExactly(data) };
    }
  }
}

/**
 * @param {string} frame
 * @param {string} prefix
 */
function frameField(frame, prefix) {
  const line = frame.split("\n").find((line) => line.startsWith(prefix));
  return line?.slice(prefix.length);
}
