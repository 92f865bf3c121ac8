// The status of agents, providers and MCP servers.

/**
 * A table that keeps itself up to date.
 * @template T
 * @param {AbortSignal} signal
 * @param {object} section
 * @param {string} section.title
 * @param {() => Promise<Page<T>>} section.load
 * @param {string[]} section.headings
 * @param {(item: T, report: HTMLElement) => Child[]} section.row
 * @param {string} section.none What to say if there are no rows.
 * @param {number} [section.everyMS]
 */
function statusSection(signal, { title, load, headings, row, none, everyMS = 15_000 }) {
  const report = h("div");
  const body = h("div", {}, h("p", "muted", "Loading…"));
  let shown = "";
  keepLoading(report, signal, everyMS, async () => {
    const { data } = await load();
    const loaded = JSON.stringify(data);
    // Building the same table again would take the focus from its buttons.
    if (loaded === shown) return;
    shown = loaded;
    const rows = data.map((item) => row(item, report));
    fill(body, rows.length ? table(headings, rows) : h("p", "muted", none));
  });
  return h("section", "card", h("header", {}, h("h2", {}, title)), report, body);
}

/** @param {string[]} names */
const toolNames = (names = []) => (names.length ? names.map((name) => [h("code", {}, name), " "]) : "–");

/** @param {Agent} agent */
function agentRow({ name, provider, model, tools, source }) {
  const definedIn = source === "api" ? "the API" : "the config";
  return [h("strong", {}, name), provider, model ?? "its own", toolNames(tools), definedIn];
}

/** @param {Provider} provider */
function whoRunsTheLoop({ capabilities }) {
  if (capabilities.hosted_loop) return "the provider";
  return capabilities.child_process ? "a child process" : "Turnbook";
}

/** @param {Provider} provider */
function providerRow(provider) {
  const { name, kind, health } = provider;
  const status = health ? [badge(health.status), " ", health.error] : h("span", "muted", "not probed");
  return [h("strong", {}, name), kind, whoRunsTheLoop(provider), status];
}

/**
 * @param {MCPServer} server
 * @param {HTMLElement} report
 */
function mcpServerRow({ name, status, error, warnings, tools }, report) {
  const remarks = [error, ...warnings].map((text) => text && h("p", "muted", text));
  const reconnect = async () => {
    await post(`mcp-servers/${encodeURIComponent(name)}/reconnect`);
    announceChange();
  };
  return [
    h("strong", {}, name),
    [badge(status), remarks],
    toolNames(tools.map((tool) => tool.name)),
    may("admin") && status !== "disabled" && action("Reconnect", report, reconnect),
  ];
}

/** @param {AbortSignal} signal */
function statusView(signal) {
  const agents = statusSection(signal, {
    title: "Agents",
    load: () => getUpTo("agents", signal),
    headings: ["Name", "Provider", "Model", "Tools", "Defined in"],
    row: agentRow,
    none: "This tenant has no agent.",
  });
  const providers = statusSection(signal, {
    title: "Providers",
    load: () => get("providers", signal),
    headings: ["Name", "Kind", "Who runs the loop", "Health"],
    row: providerRow,
    none: "This tenant has no provider.",
  });
  const mcpServers = statusSection(signal, {
    title: "MCP servers",
    load: () => get("mcp-servers", signal),
    headings: ["Name", "Status", "Tools", "Action"],
    row: mcpServerRow,
    none: "None is declared. Add one under mcp_servers in the config.",
  });
  return h("div", "page", h("h1", {}, "Status"), h("div", "cards", agents, providers, mcpServers));
}
