import { getToolName, isToolUIPart, type UIMessage } from "ai";
import type { ReactNode } from "react";

interface Props {
  part: UIMessage["parts"][number];
  onAnswer: (answer: { id: string; approved: boolean }) => unknown;
}

export function MessagePart({ part, onAnswer }: Props): ReactNode {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "reasoning") {
    return (
      <details>
        <summary>Reasoning</summary>
        {part.text}
      </details>
    );
  }
  if (part.type === "file") {
    return part.mediaType.startsWith("image/") ? (
      <img src={part.url} alt={part.filename} />
    ) : (
      <small>{part.filename}</small>
    );
  }
  if (!isToolUIPart(part)) return null;
  return (
    <div className="tool">
      <code>
        {getToolName(part)} {JSON.stringify(part.input)}
      </code>
      {part.state === "input-available" && <small>Waiting…</small>}
      {part.state === "output-available" && <small>{JSON.stringify(part.output)}</small>}
      {part.state === "output-error" && <small>{part.errorText}</small>}
      {part.state === "output-denied" && <small>Denied</small>}
      {part.state === "approval-requested" && (
        <div className="actions">
          <button type="button" onClick={() => onAnswer({ id: part.approval.id, approved: true })}>
            Allow
          </button>
          <button type="button" onClick={() => onAnswer({ id: part.approval.id, approved: false })}>
            Deny
          </button>
        </div>
      )}
    </div>
  );
}
