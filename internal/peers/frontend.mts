// A chat front end on @ag-ui/client, for tests. It follows the script in STEPS, and prints each run's last event and
// then the messages that it ends up with.
import { type BaseEvent, HttpAgent, type Interrupt, type Message } from "@ag-ui/client";

type Step = { say?: string; approve?: boolean; toolResult?: string };

const steps: Step[] = JSON.parse(process.env.STEPS ?? "[]");
const agent = new HttpAgent({
  url: process.argv[2],
  threadId: process.argv[3],
  headers: { Authorization: `Bearer ${process.env.KEY}` },
});
const tools = [
  {
    name: "locate",
    description: "Where the user is",
    parameters: { type: "object", properties: { precise: { type: "boolean" } } },
  },
];
let outcome: { interrupts?: Interrupt[]; pendingToolCallIds?: string[] } = {};

for (const step of steps) {
  const id = crypto.randomUUID();
  if (step.say) agent.addMessage({ id, role: "user", content: step.say });
  if (step.toolResult)
    agent.addMessage({ id, role: "tool", toolCallId: outcome.pendingToolCallIds?.[0] ?? "", content: step.toolResult });
  const resume = outcome.interrupts?.map((interrupt) => ({
    interruptId: interrupt.id,
    status: "resolved" as const,
    payload: { approved: step.approve },
  }));
  const events: (BaseEvent & { outcome?: typeof outcome })[] = [];
  await agent.runAgent(
    { tools, resume, context: [{ description: "Page", value: "orders" }] },
    { onEvent: ({ event }) => void events.push(event) },
  );
  outcome = events.at(-1)?.outcome ?? {};
  console.log(events.filter(({ type }) => type === "TEXT_MESSAGE_CONTENT").length, JSON.stringify(events.at(-1)));
}

function describe(message: Message): string {
  const calls = message.role === "assistant" ? (message.toolCalls ?? []) : [];
  return [`${message.role}:`, message.content, ...calls.map((call) => call.function.name + call.function.arguments)]
    .filter(Boolean)
    .join(" ");
}

console.log(agent.messages.map(describe).join("\n"));
