// The stock clients' conversation, with the npm package that the argument names.
import { setTimeout as sleep } from "node:timers/promises";
import { Agent, type AgentInputItem, hostedMcpTool, run, setDefaultOpenAIClient, tool } from "@openai/agents";
import {
  AbstractChat,
  type ChatState,
  DefaultChatTransport,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
  type UIMessage,
} from "ai";
import OpenAI from "openai";

const name = process.argv[2];
const messages = [`Refund ${name}`, "Locate me", "Bye"];
const openai = new OpenAI({ maxRetries: 8 });

async function withOpenAI(): Promise<void> {
  const tools = [{ type: "function" as const, name: "locate", parameters: { type: "object" }, strict: false }];
  let previous_response_id: string | undefined;
  async function respond(input: string | OpenAI.Responses.ResponseInput): Promise<OpenAI.Responses.Response> {
    let stream = openai.responses.stream({ model: "support", input, tools, previous_response_id });
    let id: string | undefined;
    for (;;) {
      try {
        for await (const event of stream) if (event.type === "response.created") id = event.response.id;
        const response = await stream.finalResponse();
        previous_response_id = response.id;
        return response;
      } catch (error) {
        if (!id || (error instanceof OpenAI.APIError && error.status)) throw error;
        await sleep(200);
        stream = openai.responses.stream({ response_id: id });
      }
    }
  }
  for (const message of messages) {
    let response = await respond(message);
    const last = response.output.at(-1);
    if (last?.type === "mcp_approval_request") {
      console.log(last.name, last.arguments);
      response = await respond([{ type: "mcp_approval_response", approval_request_id: last.id, approve: true }]);
    } else if (last?.type === "function_call") {
      response = await respond([{ type: "function_call_output", call_id: last.call_id, output: "Oslo" }]);
    }
    console.log(response.output_text);
  }
}

// This framework names no previous response, and resends the whole history.
async function withAgents(): Promise<void> {
  setDefaultOpenAIClient(openai as never);
  const parameters = { type: "object" as const, properties: {}, required: [], additionalProperties: false as const };
  const agent = new Agent({
    name: "Support",
    model: "support",
    instructions: "Be brief.",
    tools: [
      tool({ name: "locate", description: "Where the user is", parameters, execute: () => "Oslo" }),
      hostedMcpTool({ serverLabel: "turnbook", serverUrl: openai.baseURL, requireApproval: "always" }),
    ],
  });
  let history: AgentInputItem[] = [];
  for (const content of messages) {
    let result = await run(agent, [...history, { role: "user", content }]);
    for (const interruption of result.interruptions) {
      const { name, arguments: args } = interruption.rawItem.providerData ?? {};
      console.log(name, args);
      result.state.approve(interruption);
      result = await run(agent, result.state);
    }
    history = result.history;
    console.log(result.finalOutput);
  }
}

// useChat is this class, with React's state.
class Chat extends AbstractChat<UIMessage> {}

async function withChat(): Promise<void> {
  const state: ChatState<UIMessage> = {
    status: "ready",
    error: undefined,
    messages: [],
    pushMessage: (message) => (state.messages = [...state.messages, message]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
    snapshot: (thing) => structuredClone(thing),
  };
  const chat: Chat = new Chat({
    state,
    transport: new DefaultChatTransport({
      api: `${openai.baseURL}/agents/support/ai-sdk`,
      headers: { Authorization: `Bearer ${openai.apiKey}` },
      body: { tools: { locate: {} } },
    }),
    sendAutomaticallyWhen: (now) =>
      lastAssistantMessageIsCompleteWithApprovalResponses(now) || lastAssistantMessageIsCompleteWithToolCalls(now),
    onToolCall: ({ toolCall: { toolCallId } }) =>
      void chat.addToolOutput({ tool: "locate", toolCallId, output: "Oslo" }),
  });
  for (const text of messages) {
    await chat.sendMessage({ text });
    for (let failures = 0; ; await sleep(200)) {
      const last = chat.lastMessage?.role === "assistant" ? chat.lastMessage.parts.at(-1) : undefined;
      if (chat.status === "error") {
        if (++failures > 100) throw chat.error;
        await chat.resumeStream();
      } else if (last && isToolUIPart(last) && last.state === "approval-requested") {
        console.log(last.type.replace("tool-", ""), JSON.stringify(last.input));
        await chat.addToolApprovalResponse({ id: last.approval.id, approved: true });
      } else if (chat.status === "ready" && last?.type === "text") {
        console.log(last.text);
        break;
      }
    }
  }
}

const clients = { "openai-node": withOpenAI, "openai-agents": withAgents, "ai-sdk": withChat };
await clients[name as keyof typeof clients]();
