// An editor on the npm ACP SDK, for tests. It starts the agent that its arguments name, follows the script in STEPS,
// and prints what it sees, a line each.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

type Step = { prompt?: string; choose?: string; cancelAt?: string; load?: string };

const steps: Step[] = JSON.parse(process.env.STEPS ?? "[]");
const child = spawn(process.argv[2], process.argv.slice(3), { stdio: ["pipe", "pipe", "inherit"] });
const stream = acp.ndJsonStream(
  Writable.toWeb(child.stdin),
  Readable.toWeb(child.stdout) as ReadableStream<Uint8Array>,
);
let step: Step = {};
let cancel = async (): Promise<void> => {};
let message = "";

// An agent's chunks are printed as one line, since where they split depends on timing.
function print(...words: unknown[]): void {
  if (message) console.log("agent_message_chunk", message);
  message = "";
  console.log(...words);
}

function describe(update: acp.SessionUpdate): string {
  switch (update.sessionUpdate) {
    case "user_message_chunk":
    case "agent_message_chunk":
      return update.content.type === "text" ? update.content.text : update.content.type;
    case "tool_call":
      return `${update.title} ${JSON.stringify(update.rawInput)}`;
    case "tool_call_update":
      return update.status ?? "";
    default:
      return "";
  }
}

await acp
  .client()
  .onNotification("session/update", async ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") message += describe(update);
    else print(update.sessionUpdate, describe(update));
    if (step.cancelAt === describe(update)) await cancel();
  })
  .onRequest("session/request_permission", async ({ params }) => {
    print("permission", params.toolCall.title, JSON.stringify(params.toolCall.rawInput));
    const option = params.options.find(({ kind }) => kind === step.choose);
    if (option) return { outcome: { outcome: "selected", optionId: option.optionId } };
    await cancel();
    return { outcome: { outcome: "cancelled" } };
  })
  .connectWith(stream, async (agent) => {
    const { agentCapabilities } = await agent.request("initialize", {
      protocolVersion: acp.PROTOCOL_VERSION,
      clientCapabilities: {},
    });
    const place = { cwd: process.cwd(), mcpServers: [] };
    const sessionId = steps[0].load ?? (await agent.request<acp.NewSessionResponse>("session/new", place)).sessionId;
    print("session", sessionId, agentCapabilities?.loadSession);
    cancel = () => agent.notify("session/cancel", { sessionId });
    for (step of steps) {
      const done = step.load
        ? agent.request("session/load", { sessionId, ...place }).then(() => "loaded")
        : agent
            .request<acp.PromptResponse>("session/prompt", {
              sessionId,
              prompt: [{ type: "text", text: step.prompt ?? "" }],
            })
            .then(({ stopReason }) => stopReason);
      print("done", await done.catch((error: Error) => error.message));
    }
  });
child.stdin.end();
