// This only has to compile: a client that is generated from the OpenAPI document reads a page and a notification.
import createClient from "openapi-fetch";
import type { paths, webhooks } from "./schema.js";

const api = createClient<paths>();
const params = { path: { id: "s1" } };
const { data: page } = await api.GET("/v1/sessions/{id}/events", { params });
for (const event of page?.data ?? []) if (event.type === "message") console.log(event.data.text, page?.next_cursor);
const { data: turn } = await api.POST("/v1/sessions/{id}/turns", { params, body: { input: "Hello" } });
console.log(turn?.status);

export type SessionOfNotification =
  webhooks["notification"]["post"]["requestBody"]["content"]["application/json"]["session_id"];
