// The app's own server. It keeps the Turnbook key, and gives each browser a token for one session.
import compression from "compression";
import express from "express";
import { createProxyMiddleware } from "http-proxy-middleware";

const turnbookURL = process.env.TURNBOOK_URL ?? "http://127.0.0.1:8787";
const agent = process.env.AGENT ?? "demo";
const key = process.env.TURNBOOK_API_KEY;
if (!key) throw new Error("TURNBOOK_API_KEY is not set; export the key that turnbook serve printed");

async function post(path: string, body: object): Promise<{ token?: string }> {
  const headers = { Authorization: `Bearer ${key}` };
  const response = await fetch(turnbookURL + path, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`Turnbook answered ${response.status}: ${await response.text()}`);
  return response.json();
}

const app = express();
app.use(compression());
app.use(express.static(`${import.meta.dirname}/public`));

app.post("/token", async (request, response) => {
  // A real app signs its user in here, and looks up their session.
  const id = request.headers.cookie?.match(/\bchat=(chat-[\da-f-]{36})/)?.[1] ?? `chat-${crypto.randomUUID()}`;
  await post("/v1/sessions", { id, agent });
  // Leave out approve if your staff, and not the user, are to answer approvals.
  const { token } = await post(`/v1/sessions/${id}/tokens`, { scopes: ["read", "turns", "results", "approve"] });
  response.cookie("chat", id, { httpOnly: true, sameSite: "strict" }).json({ id, agent, token });
});

// With its origin under cors in turnbook.yaml, a page can call Turnbook itself instead.
app.use(createProxyMiddleware({ pathFilter: "/v1", target: turnbookURL, changeOrigin: true }));

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", (error) => {
  if (error) throw error;
  const { port } = server.address() as { port: number };
  console.log(`The chat is at http://127.0.0.1:${port}`);
});
