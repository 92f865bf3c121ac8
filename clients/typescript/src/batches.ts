import { pathOf, randomKey, type Transport, TurnbookError } from "./transport.js";
import type { Batch, BatchRequest, BatchResult } from "./types.js";

type Items = NonNullable<BatchRequest["items"]>;

// These keep a request within the server's limits on bytes and on JSON values.
const itemsPerRequest = 1000;
const bytesPerRequest = 384 << 10;

function* chunksOf(items: Items): Generator<Items> {
  const encoder = new TextEncoder();
  let chunk: Items = [];
  let bytes = 0;
  for (const item of items) {
    const size = encoder.encode(JSON.stringify(item)).length;
    if (chunk.length === itemsPerRequest || (chunk.length > 0 && bytes + size > bytesPerRequest)) {
      yield chunk;
      chunk = [];
      bytes = 0;
    }
    chunk.push(item);
    bytes += size;
  }
  yield chunk;
}

export async function sendBatch(transport: Transport, request: BatchRequest): Promise<Batch> {
  const id = request.id ?? `batch_${randomKey()}`;
  let sent = 0;
  let batch!: Batch;
  for (const items of chunksOf(request.items ?? [])) {
    try {
      batch = await transport.json({ method: "POST", path: "/v1/batches", body: { ...request, id, items } });
    } catch (error) {
      // A refusal must name an item by its place among all of them.
      if (error instanceof TurnbookError) {
        error.message = error.message.replace(/\bitems\[(\d+)]/g, (_, index) => `items[${sent + Number(index)}]`);
      }
      throw error;
    }
    sent += items.length;
  }
  return batch;
}

export async function* followBatch(transport: Transport, id: string): AsyncGenerator<Batch> {
  let counts = "";
  let lastNews = Date.now();
  for (let failures = 0; ; ) {
    let batch: Batch;
    try {
      batch = await transport.json({ path: pathOf("batches", id), once: true });
    } catch (error) {
      await transport.pauseOrThrow(error, failures++, { forever: counts !== "" });
      continue;
    }
    failures = 0;
    if (JSON.stringify(batch.counts) !== counts || batch.status !== "running") {
      counts = JSON.stringify(batch.counts);
      lastNews = Date.now();
      yield batch;
    }
    if (batch.status !== "running") return;
    await transport.pauseWhileQuiet(lastNews);
  }
}

/** After a broken connection it reads the results again, and skips those that it has given. */
export async function* batchResults(transport: Transport, id: string, status?: string): AsyncGenerator<BatchResult> {
  const given = new Set<string>();
  for (let failures = 0; ; failures++) {
    try {
      for await (const line of linesOf(transport.read({ path: pathOf("batches", id, "results"), query: { status } }))) {
        const result: BatchResult = JSON.parse(line);
        if (given.has(result.key)) continue;
        given.add(result.key);
        yield result;
      }
      return;
    } catch (error) {
      await transport.pauseOrThrow(error, failures);
    }
  }
}

async function* linesOf(pieces: AsyncIterable<string>): AsyncGenerator<string> {
  let unfinished = "";
  for await (const piece of pieces) {
    const lines = piece.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    yield* lines;
  }
}
