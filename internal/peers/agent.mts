// An ACP agent on the npm SDK, for tests. It runs a loop over Chat Completions at MODEL_URL, with the tools of its MCP
// server. A prompt that starts with a slash makes it do one particular thing instead.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable, Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import * as acp from "@agentclientprotocol/sdk";

type Call = { id: string; type: "function"; function: { name: string; arguments: string } };
type Part = { type: "text"; text: string } | { type: "image_url"; image_url: { url: string } };
type Message = { role: string; content: string | Part[]; tool_calls?: Call[]; tool_call_id?: string };
type ToolResult = { content: { type: string; text?: string; mimeType?: string; data?: string }[] };
type Chunk = {
  usage?: { prompt_tokens: number; completion_tokens: number; prompt_tokens_details?: { cached_tokens: number } };
  choices: {
    delta: {
      content?: string;
      tool_calls?: { index: number; id?: string; function: { name?: string; arguments?: string } }[];
    };
  }[];
};

const settings: Record<string, string | boolean> = { model: "test-model", mode: "careful", verbose: false };
if (process.env.THINKS) settings.thought_level = "medium";
const noUsage = { inputTokens: 0, outputTokens: 0, cachedReadTokens: 0, totalTokens: 0 };
let usage = { ...noUsage };
let opened: { sessionId: string; cwd: string; mcpServers: acp.McpServer[] };
let messages: Message[] = [];
let turn = new AbortController();
let lastRequest = 0;

const stateFile = (): string => join(process.env.HOME ?? "", `${opened.sessionId}.json`);

function configOptions(): acp.SessionConfigOption[] {
  const select = (id: string, ...values: string[]): acp.SessionConfigOption => ({
    id,
    name: id,
    category: id,
    type: "select",
    currentValue: String(settings[id]),
    options: values.map((value) => ({ value, name: value })),
  });
  return [
    select("model", "test-model", "other-model"),
    select("mode", "careful", "reckless"),
    ...(process.env.THINKS ? [{ ...select("thought_level", "low", "medium", "high"), id: "effort" }] : []),
    { id: "verbose", name: "verbose", type: "boolean", currentValue: settings.verbose === true },
  ];
}

async function post(
  url: string,
  headers: Record<string, string>,
  body: string,
  signal?: AbortSignal,
): Promise<Response> {
  const response = await fetch(url, {
    method: "POST",
    body,
    signal,
    headers: { "Content-Type": "application/json", Accept: "application/json, text/event-stream", ...headers },
  });
  if (!response.ok) throw new acp.RequestError(response.status === 401 ? -32000 : -32603, `HTTP ${response.status}`);
  return response;
}

async function* events<T>(response: Response): AsyncGenerator<T> {
  let rest = "";
  for await (const text of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
    const lines = (rest + text).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length)) as T;
  }
}

// The parameters are text, so that numbers keep their digits.
function mcp(method: string, params: string, id: number | null = ++lastRequest): Promise<Response> {
  const server = opened.mcpServers[0] as acp.McpServerHttp;
  const body = `{"jsonrpc":"2.0",${id === null ? "" : `"id":${id},`}"method":"${method}","params":${params}}`;
  return post(server.url, Object.fromEntries(server.headers.map(({ name, value }) => [name, value])), body);
}

const resultOf = async <T,>(response: Response): Promise<T> =>
  (await Array.fromAsync(events<{ result: T }>(response))).at(-1)?.result as T;

// The response begins with the first note of progress, so a call that is started after it arrives after it.
const startTool = (name: string, input: string): Promise<Response> =>
  mcp("tools/call", `{"name":"${name}","arguments":${input},"_meta":{"progressToken":${lastRequest}}}`);

class Turn {
  readonly client: acp.AgentContext;

  constructor(client: acp.AgentContext) {
    this.client = client;
  }

  update(update: acp.SessionUpdate): Promise<void> {
    return this.client.notify("session/update", { sessionId: opened.sessionId, update });
  }

  say(text: string): Promise<void> {
    return this.update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
  }

  async step(): Promise<Call[]> {
    const listed = opened.mcpServers.length
      ? (await resultOf<{ tools: { name: string; inputSchema: object }[] }>(await mcp("tools/list", "{}"))).tools
      : [];
    const tools = listed.map(({ name, inputSchema }) => ({
      type: "function",
      function: { name, parameters: inputSchema },
    }));
    const request = {
      model: settings.model,
      stream: true,
      stream_options: { include_usage: true },
      messages,
      tools: tools.length ? tools : undefined,
    };
    const stream = events<Chunk>(
      await post(
        `${process.env.MODEL_URL}/chat/completions`,
        { Authorization: `Bearer ${process.env.MODEL_KEY}` },
        JSON.stringify(request),
        turn.signal,
      ),
    );
    const calls: Call[] = [];
    let content = "";
    let spent: Chunk["usage"];
    for await (const chunk of stream) {
      spent = chunk.usage ?? spent;
      const delta = chunk.choices[0]?.delta;
      if (delta?.content) {
        content += delta.content;
        await this.say(delta.content);
      }
      for (const piece of delta?.tool_calls ?? []) {
        calls[piece.index] ??= {
          id: piece.id ?? "",
          type: "function",
          function: { name: piece.function.name ?? "", arguments: "" },
        };
        calls[piece.index].function.arguments += piece.function.arguments ?? "";
      }
    }
    usage.inputTokens += spent?.prompt_tokens ?? 0;
    usage.outputTokens += spent?.completion_tokens ?? 0;
    usage.cachedReadTokens += spent?.prompt_tokens_details?.cached_tokens ?? 0;
    usage.totalTokens = usage.inputTokens + usage.outputTokens;
    for (const call of calls) call.function.arguments ||= "{}";
    if (content || calls.length)
      messages.push({ role: "assistant", content, tool_calls: calls.length ? calls : undefined });
    return calls;
  }

  async loop(prompt: acp.ContentBlock[]): Promise<void> {
    const content: Part[] = [];
    for (const block of prompt) {
      const instructions = block.type === "text" && /^<instructions>\n(.*)\n<\/instructions>$/s.exec(block.text);
      if (instructions) messages.push({ role: "system", content: instructions[1] });
      else if (block.type === "text") content.push({ type: "text", text: block.text });
      else if (block.type === "image")
        content.push({ type: "image_url", image_url: { url: `data:${block.mimeType};base64,${block.data}` } });
    }
    messages.push({ role: "user", content });
    for (let calls = await this.step(); calls.length; calls = await this.step()) {
      const started: Response[] = [];
      for (const call of calls) started.push(await startTool(call.function.name, call.function.arguments));
      const results = await Promise.all(started.map(resultOf<ToolResult>));
      for (const [i, result] of results.entries()) {
        messages.push({ role: "tool", tool_call_id: calls[i].id, content: result.content[0].text ?? "" });
      }
      const images = results.flatMap((result) => result.content).filter((block) => block.type === "image");
      if (images.length) {
        const parts = images.map(
          (image): Part => ({ type: "image_url", image_url: { url: `data:${image.mimeType};base64,${image.data}` } }),
        );
        messages.push({ role: "user", content: parts });
      }
    }
  }

  async ask(title: string, kind: acp.ToolKind): Promise<void> {
    const toolCall = {
      toolCallId: randomUUID(),
      title,
      kind,
      rawInput: { path: "notes.txt", description: kind === "read" ? title : undefined },
    };
    await this.update({ sessionUpdate: "tool_call", ...toolCall, status: "pending" });
    const { outcome } = await this.client.request<acp.RequestPermissionResponse>("session/request_permission", {
      sessionId: opened.sessionId,
      toolCall,
      options: [
        { optionId: "always", name: "Always", kind: "allow_always" },
        { optionId: "once", name: "Once", kind: "allow_once" },
        { optionId: "no", name: "No", kind: "reject_once" },
      ],
    });
    const chosen = outcome.outcome === "selected" ? outcome.optionId : outcome.outcome;
    await this.update({ sessionUpdate: "tool_call_update", toolCallId: toolCall.toolCallId, status: "in_progress" });
    await this.update({
      sessionUpdate: "tool_call_update",
      toolCallId: toolCall.toolCallId,
      status: chosen === "no" ? "failed" : "completed",
      content: [{ type: "content", content: { type: "text", text: "edited" } }],
    });
    await this.say(chosen);
  }

  async everyUpdate(): Promise<void> {
    await this.update({ sessionUpdate: "agent_thought_chunk", content: { type: "text", text: "Let me " } });
    await this.update({ sessionUpdate: "agent_thought_chunk", content: { type: "text", text: "think." } });
    await this.update({ sessionUpdate: "plan", entries: [{ content: "Look", priority: "high", status: "pending" }] });
    await this.update({
      sessionUpdate: "tool_call",
      toolCallId: "look",
      title: "Look",
      kind: "read",
      locations: [{ path: "/notes.txt" }],
    });
    await this.update({
      sessionUpdate: "tool_call_update",
      toolCallId: "look",
      content: [{ type: "diff", path: "/notes.txt", newText: "half" }],
    });
    await this.update({
      sessionUpdate: "tool_call_update",
      toolCallId: "look",
      status: "completed",
      content: [],
      rawOutput: { lines: 3 },
    });
    await this.say("One ");
    await this.update({ sessionUpdate: "current_mode_update", currentModeId: "reckless" });
    await this.update({ sessionUpdate: "config_option_update", configOptions: configOptions() });
    await this.update({ sessionUpdate: "session_info_update", title: "Notes" });
    await this.update({ sessionUpdate: "usage_update", used: 7, size: 100 });
    await this.update({ sessionUpdate: "user_message_chunk", content: { type: "text", text: "Go on." } });
    await this.say("message.");
    await this.update({
      sessionUpdate: "agent_message_chunk",
      messageId: "second",
      content: { type: "text", text: "Another." },
    });
  }

  async command(name: string, argument: string, rest: string[]): Promise<acp.StopReason> {
    switch (name) {
      case "/burst":
        for (let i = 0; i < Number(argument); i++) void this.say(`${i} `);
        await this.say("end");
        break;
      case "/chatter":
        for (let used = 0; used < Number(argument); used++)
          await this.update({ sessionUpdate: "usage_update", used, size: 1000 });
        await this.say("Let me see.");
        await resultOf(await startTool("track", "{}"));
        break;
      case "/updates":
        await this.everyUpdate();
        break;
      case "/ask":
        await this.ask(rest.join(" ") || "Edit notes.txt", (argument || "edit") as acp.ToolKind);
        break;
      case "/exit":
        await this.say("Leaving.");
        process.once("SIGUSR2", () => process.exit(Number(argument)));
        await this.ask(String(process.pid), "edit");
        break;
      case "/deaf":
        await this.ask(String(process.pid), "edit");
        await sleep(3_600_000);
        break;
      case "/impatient": {
        const started = await startTool("refund", '{"order_id":"A1"}');
        const id = lastRequest;
        await this.ask("Give up?", "edit");
        await mcp("notifications/cancelled", `{"requestId":${id}}`, null);
        await resultOf(started);
        await this.ask("Go on?", "execute");
        break;
      }
      case "/write":
        writeFileSync(join(opened.cwd, "notes.txt"), argument);
        break;
      case "/usage":
        usage = JSON.parse(argument) as typeof usage;
        break;
      case "/stop":
        return argument as acp.StopReason;
      default: {
        const notes = join(opened.cwd, "notes.txt");
        const helper = spawn("sleep", ["600"], { stdio: "ignore" }).pid;
        await this.say(
          JSON.stringify({
            pid: process.pid,
            helper,
            env: process.env,
            opened,
            settings,
            notes: existsSync(notes) ? readFileSync(notes, "utf8") : "",
          }),
        );
      }
    }
    return "end_turn";
  }
}

acp
  .agent()
  .onRequest("initialize", () => ({
    protocolVersion: acp.PROTOCOL_VERSION,
    agentInfo: { name: "test-agent", version: "1" },
    agentCapabilities: {
      loadSession: !process.env.CANNOT_LOAD,
      mcpCapabilities: { http: true },
      promptCapabilities: { image: true },
      sessionCapabilities: { additionalDirectories: {} },
    },
  }))
  .onRequest("session/new", async ({ params, client }) => {
    opened = { ...params, sessionId: randomUUID() };
    await new Turn(client).update({
      sessionUpdate: "available_commands_update",
      availableCommands: [{ name: "about", description: "Tell all" }],
    });
    return { sessionId: opened.sessionId, configOptions: configOptions() };
  })
  .onRequest("session/load", async ({ params, client }) => {
    opened = params;
    messages = JSON.parse(readFileSync(stateFile(), "utf8")) as Message[];
    for (const message of messages.filter(({ role }) => role === "assistant"))
      await new Turn(client).say(String(message.content));
    return { configOptions: configOptions() };
  })
  .onRequest("session/set_config_option", ({ params }) => {
    settings[params.configId === "effort" ? "thought_level" : params.configId] = params.value;
    return { configOptions: configOptions() };
  })
  .onNotification("session/cancel", () => turn.abort())
  .onRequest("session/prompt", async ({ params, client }) => {
    turn = new AbortController();
    usage = { ...noUsage };
    const last = params.prompt.at(-1);
    const [name, argument = "", ...rest] = last?.type === "text" ? last.text.split(" ") : [""];
    let stopReason: acp.StopReason = "end_turn";
    try {
      if (name.startsWith("/")) stopReason = await new Turn(client).command(name, argument, rest);
      else await new Turn(client).loop(params.prompt);
    } catch (error) {
      if (!turn.signal.aborted) throw error;
    } finally {
      writeFileSync(stateFile(), JSON.stringify(messages));
    }
    return { stopReason: turn.signal.aborted ? "cancelled" : stopReason, usage };
  })
  .connect(
    acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin) as ReadableStream<Uint8Array>),
  );

process.stdin.on("close", () => process.exit(0));
