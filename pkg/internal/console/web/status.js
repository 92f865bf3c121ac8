// Agents, providers and MCP servers.

/** @param {AbortSignal} signal */
function statusView(signal) {
  /** @template T @param {string} title @param {string} path @param {string[]} headings @param {(item: T, report: HTMLElement) => Child[]} row @param {string} none */
  const section = (title, path, headings, row, none, paged = false) => {
    const report = h("div"), body = h("div", {}, h("p", "muted", "Loading…"));
    let shown = "";
    keepLoading(report, signal, 15_000, async () => {
      /** @type {Page<T>} */
      const { data } = await (paged ? getUpTo(path, signal) : get(path, signal));
      if (shown !== (shown = JSON.stringify(data))) fill(body, data.length ? table(headings, data.map((item) => row(item, report))) : h("p", "muted", none));
    });
    return h("section", "card", h("header", {}, h("h2", {}, title)), report, body);
  };
  const names = (/** @type {string[]} */ all = []) => (all.length ? all.map((name) => [h("code", {}, name), " "]) : "–");
  return h("div", "page", h("h1", {}, "Status"), h("div", "cards",
    section("Agents", "agents", ["Name", "Provider", "Model", "Tools", "Defined in"],
      (/** @type {Agent} */ agent) => [h("strong", {}, agent.name), agent.provider, agent.model ?? "its own", names(agent.tools), agent.source === "api" ? "the API" : "the config"],
      "This tenant has no agent.", true),
    section("Providers", "providers", ["Name", "Kind", "Who runs the loop", "Health"], (/** @type {Provider} */ { name, kind, capabilities, health }) => [
      h("strong", {}, name), kind, capabilities.hosted_loop ? "the provider" : capabilities.child_process ? "a child process" : "Turnbook",
      health ? [badge(health.status), " ", health.error] : h("span", "muted", "not probed"),
    ], "This tenant has no provider."),
    section("MCP servers", "mcp-servers", ["Name", "Status", "Tools", "Action"], (/** @type {MCPServer} */ server, report) => [
      h("strong", {}, server.name), [badge(server.status), [server.error, ...server.warnings].map((text) => text && h("p", "muted", text))],
      names(server.tools.map((tool) => tool.name)),
      may("admin") && server.status !== "disabled" && action("Reconnect", report, () => post(`mcp-servers/${encodeURIComponent(server.name)}/reconnect`).then(announceChange)),
    ], "None is declared. Add one under mcp_servers in the config.")));
}
