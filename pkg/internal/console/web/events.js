// Reading a session's events, by the page or as a stream.

/** The highest bound that the API takes for a page of events. */
const afterLastSeq = 2 ** 40;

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
