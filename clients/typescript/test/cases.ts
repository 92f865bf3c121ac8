// Runs the clients' shared cases, and returns what each step saw. It needs nothing of Node's, so a browser runs it too.
import {
  type Call,
  type Turn,
  Turnbook,
  TurnbookError,
  type TurnRef,
  type Update,
  verifyNotification,
  verifyToolRequest,
} from "@turnbook/client";

// biome-ignore lint/suspicious/noExplicitAny: the cases are JSON, and each step has fields of its own.
type Json = any;

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

function stepsOf(setup: Json, session: string): Record<string, (step: Json) => Promise<unknown>> {
  let client = new Turnbook({ url: setup.url, key: setup.key });
  let turn: TurnRef;
  let call: Call;
  const describe = (latest: Turn): string => {
    turn = latest;
    return `${latest.status} ${latest.output ?? ""}`;
  };
  const follow = async (stream: AsyncIterable<Update>): Promise<string> => {
    const updates = await all(stream);
    const events = updates.flatMap(({ event }) => event ?? []);
    turn = { session_id: session, id: events[0].turn_id ?? "" };
    return `${events.map(({ type }) => type).join(" ")} | ${updates.map(({ text }) => text).join("")}`;
  };
  const signed = (request: Json, step: Json) => ({
    ...request,
    body: step.body ?? request.body,
    headers: { ...request.headers, ...step.headers },
  });
  const user = `auth0|${session}/a b`;
  const find = async ({ metadata }: Json): Promise<number> =>
    (await all(client.findSessions({ user, from: new Date("2020-01-01"), metadata }))).length;
  return {
    run: async ({ input, key }) =>
      describe(await client.run(session, { agent: "support", input, idempotency_key: key })),
    stream: ({ input }) => follow(client.stream(session, { agent: "support", input })),
    follow: () => follow(client.followTurn(turn)),
    turns: async () => (await all(client.turns(session))).length,
    cancel: async () => (await client.cancel(turn)).status,
    session: async ({ id }) => (await client.session(id)).status,
    sessions: async ({ user }) => new Set((await all(client.sessions(user))).map(({ id }) => id)).size,
    open: () => client.openSession({ id: session, agent: "support", user, metadata: { old: "a" } }).then(() => "open"),
    async update({ title, metadata }) {
      const changed = await client.updateSession(session, { title, metadata });
      return `${changed.title} ${Object.keys(changed.metadata).sort()}`;
    },
    find,
    requests: async () => (await all(client.modelRequests(turn))).map(({ messages }) => messages.length),
    async erase() {
      while (!(await client.eraseUser(user)).purged) await new Promise((done) => setTimeout(done, 100));
      return find({});
    },
    async token() {
      const { token } = await client.createToken(session);
      client = client.with({ key: async () => token });
      return (await client.session(session)).status;
    },
    async approvals() {
      [call] = (await all(client.approvals())).filter(({ session_id }) => session_id === session);
      return call.name;
    },
    answer: async ({ decision, arguments: args }) =>
      (await client.answer(session, call, { decision, arguments: args })).decision,
    tools: async () =>
      describe(
        await client.serveTools(turn, {
          double: async ({ amount }: { amount: number }) => 2 * amount,
          broken() {
            throw new Error("out of order");
          },
          circular() {
            const list: unknown[] = [];
            list.push(list);
            return list;
          },
        }),
      ),
    async batch({ items, padding, empty }) {
      const input = (i: number): string => (i === empty ? "" : `${" ".repeat(padding)}Say a\u2028b`);
      const list = Array.from({ length: items }, (_, i) => ({ key: `k${i}`, input: input(i) }));
      const { id } = await client.sendBatch({ agent: "support", items: list });
      const last = (await all(client.followBatch(id))).at(-1);
      const results = await all(client.batchResults(id));
      return `${last?.status} ${last?.counts.completed} | ${results.length} ${results[0].output}`;
    },
    async notification(step) {
      const { headers, body } = signed(setup.notification, step);
      const { type, session_id } = verifyNotification(setup.secret, new Headers(headers), body);
      return `${type} ${session_id}`;
    },
    async toolRequest(step) {
      const caller = await verifyToolRequest(setup.secret, signed(setup.toolRequest, step));
      return `${caller.session_id} ${caller.user} ${caller.approved_by.length}`;
    },
  };
}

export async function runCases(setup: Json): Promise<string[][]> {
  return Promise.all(
    setup.cases.map(async ({ steps }: Json, index: number) => {
      const actions = stepsOf(setup, `${setup.prefix}-${index}`);
      const seen = [];
      for (const step of steps) {
        const describe = (error: Error): string =>
          `error${error instanceof TurnbookError ? ` ${error.status} ${error.code}` : ""}: ${error.message}`;
        seen.push(await actions[step.do](step).then(String, describe));
      }
      return seen;
    }),
  );
}
