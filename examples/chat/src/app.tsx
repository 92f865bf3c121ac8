import { useChat } from "@ai-sdk/react";
import {
  convertFileListToFileUIParts,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
  type UIMessage,
} from "ai";
import { type ReactNode, type SubmitEvent, useEffect, useRef } from "react";
import { createRoot } from "react-dom/client";
import { MessagePart } from "./parts.tsx";

const session: { id: string; agent: string; token: string } = await fetch("/token", { method: "POST" }).then(
  (response) => response.json(),
);
const api = `/v1/agents/${session.agent}/ai-sdk`;
const headers = { Authorization: `Bearer ${session.token}` };

const transport = new DefaultChatTransport({
  api,
  headers,
  // Turnbook has the conversation, so the last exchange is enough, and old files are not sent again.
  prepareSendMessagesRequest: ({ id, messages, trigger, messageId }) => ({
    body: {
      id,
      trigger,
      messageId,
      messages: messages.slice(messages.findLastIndex(({ role }) => role === "user")),
      context: `Today is ${new Date().toDateString()}.`,
      tools: { time_zone: { description: "The time zone that the user is in" } },
    },
  }),
});

async function loadMessages(): Promise<UIMessage[]> {
  const response = await fetch(`${api}/${session.id}/messages`, { headers });
  if (!response.ok) throw new Error(`The chat could not be loaded (${response.status}).`);
  return (await response.json()).messages;
}

function Chat(): ReactNode {
  const hasStreamed = useRef(false);
  const chat = useChat({
    id: session.id,
    transport,
    sendAutomaticallyWhen: (state) =>
      lastAssistantMessageIsCompleteWithApprovalResponses(state) || lastAssistantMessageIsCompleteWithToolCalls(state),
    onFinish: () => {
      hasStreamed.current = true;
    },
    onToolCall: ({ toolCall: { toolName, toolCallId } }): void => {
      const output = Intl.DateTimeFormat().resolvedOptions().timeZone;
      if (toolName === "time_zone") chat.addToolOutput({ tool: toolName, toolCallId, output });
    },
  });
  const isBusy = chat.status === "submitted" || chat.status === "streaming";

  async function catchUp(): Promise<void> {
    const messages = await loadMessages();
    chat.clearError();
    chat.setMessages(messages);
    hasStreamed.current = false;
    await chat.resumeStream();
    // An answer that ended between those two requests was in neither.
    if (!hasStreamed.current && messages.at(-1)?.role === "user") chat.setMessages(await loadMessages());
  }

  // biome-ignore lint/correctness/useExhaustiveDependencies: this is for the page's load alone.
  useEffect(() => void catchUp(), []);

  async function send(event: SubmitEvent<HTMLFormElement>): Promise<void> {
    event.preventDefault();
    const form = event.currentTarget;
    const text = (form.elements.namedItem("text") as HTMLInputElement).value;
    const files = await convertFileListToFileUIParts(
      (form.elements.namedItem("files") as HTMLInputElement).files ?? undefined,
    );
    form.reset();
    await chat.sendMessage({ text, files });
  }

  return (
    <>
      <h1>Support chat</h1>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: parts have no ids, and keep their places.
            <MessagePart key={index} part={part} onAnswer={chat.addToolApprovalResponse} />
          ))}
        </article>
      ))}
      {chat.error && <p role="alert">{chat.error.message}</p>}
      <div className="actions">
        {isBusy && <small role="status">Working…</small>}
        {chat.error && (
          <button type="button" onClick={catchUp}>
            Reconnect
          </button>
        )}
        {!isBusy && chat.messages.length > 0 && (
          <button type="button" onClick={() => chat.regenerate()}>
            Regenerate
          </button>
        )}
      </div>
      <form onSubmit={send}>
        <input name="text" aria-label="Message" placeholder="Refund order 1042" autoComplete="off" required />
        <button type="submit">Send</button>
        <input name="files" aria-label="Files" type="file" multiple />
      </form>
    </>
  );
}

createRoot(document.querySelector("main") as HTMLElement).render(<Chat />);
