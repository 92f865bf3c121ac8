import { createParser, type EventSourceMessage } from "eventsource-parser";
import type { Request, Transport } from "./transport.js";
import type { LedgerEvent, Schemas, Update } from "./types.js";

const terminalTypes = ["turn.completed", "turn.failed", "turn.cancelled"];

/** What has been given of the message that is being written. */
interface Preview {
  messageId: string;
  attempt: number;
  text: string;
  codePoints: number;
}

/** Joins streams into one, with no gap and no repeat. */
export class Follower {
  /** The turn of the last event. */
  turnId?: string;
  /** Whether the last stream ended cleanly without any news. */
  isCaughtUp = false;

  #after: number;
  #preview?: Preview;

  constructor(
    readonly transport: Transport,
    after: number,
    readonly endsWithTurn: boolean,
  ) {
    this.#after = after;
  }

  /** Reads stream after stream, until `next` gives no request. Once it has connected, it outlasts any outage. */
  async *follow(next: () => Promise<Request | undefined>): AsyncGenerator<Update> {
    let hasConnected = false;
    let lastNews = Date.now();
    for (let failures = 0; ; ) {
      let hadNews = false;
      try {
        const request = await next();
        if (!request) return;
        this.isCaughtUp = false;
        for await (const update of this.#read(request)) {
          hadNews = true;
          hasConnected = true;
          failures = 0;
          lastNews = Date.now();
          yield update;
          if (this.endsWithTurn && terminalTypes.includes(update.event?.type ?? "")) return;
        }
      } catch (error) {
        await this.transport.pauseOrThrow(error, failures++, { forever: hasConnected });
        continue;
      }
      this.isCaughtUp = !hadNews;
      hasConnected = true;
      failures = 0;
      await this.transport.pauseWhileQuiet(lastNews);
    }
  }

  async *#read(request: Request): AsyncGenerator<Update> {
    const frames: EventSourceMessage[] = [];
    const parser = createParser({ onEvent: (frame) => frames.push(frame) });
    const headers = { ...request.headers, Accept: "text/event-stream", "Last-Event-ID": String(this.#after) };
    // With until=idle the server ends a stream when nothing runs. On AWS an open stream holds a function.
    for await (const piece of this.transport.read({ ...request, headers, query: { until: "idle" } })) {
      parser.feed(piece);
      for (const { event, data } of frames.splice(0)) {
        const update = event === "delta" ? this.#takeDelta(JSON.parse(data)) : this.#takeEvent(JSON.parse(data));
        if (update) yield update;
      }
    }
  }

  /** Skips a delta that does not continue what has been given. The whole message makes up for it. */
  #takeDelta({ message_id, attempt, offset, text }: Schemas["Delta"]): Update | undefined {
    if (offset === 0) this.#preview ??= { messageId: message_id, attempt, text: "", codePoints: 0 };
    const preview = this.#preview;
    if (preview?.messageId !== message_id || preview.attempt !== attempt || preview.codePoints !== offset) return;
    preview.text += text;
    preview.codePoints += [...text].length;
    return { text, anew: false };
  }

  #takeEvent(event: LedgerEvent): Update {
    this.#after = event.seq;
    this.turnId = event.turn_id;
    const preview = this.#preview;
    if (event.type === "message" || terminalTypes.includes(event.type)) this.#preview = undefined;
    if (event.type !== "message") return { event, text: "", anew: false };
    const { message_id, text } = event.data;
    const anew = preview !== undefined && (preview.messageId !== message_id || !text.startsWith(preview.text));
    return { event, anew, text: anew ? text : text.slice(preview?.text.length ?? 0) };
  }
}
