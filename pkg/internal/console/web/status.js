// The status of agents, providers and MCP servers.

/** What is shown was checked no longer ago than this, in seconds. */
const checkedWithin = 20;

/** @param {string | null | undefined} at */
const checkTime = (at) => at && h("p", "muted", "checked at ", timeOf(at, true));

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
  const { name, kind, health, check } = provider;
  const found = health ?? check;
  const remark = health?.error ?? check?.detail;
  const status = found && [badge(found.status), remark && h("p", "muted", remark), checkTime(found.checked_at)];
  return [h("strong", {}, name), kind, whoRunsTheLoop(provider), status];
}

/**
 * @param {MCPServer} server
 * @param {HTMLElement} report
 */
function mcpServerRow({ name, status, error, warnings, tools, checked_at }, report) {
  const remarks = [error, ...warnings].map((text) => text && h("p", "muted", text));
  const reconnect = async () => {
    await post(`mcp-servers/${encodeURIComponent(name)}/reconnect`);
    announceChange();
  };
  return [
    h("strong", {}, name),
    [badge(status), remarks, checkTime(checked_at)],
    toolNames(tools.map((tool) => tool.name)),
    may("admin") && status !== "disabled" && action("Reconnect", report, reconnect),
  ];
}

/** @param {AbortSignal} signal */
function statusView(signal) {
  const agents = liveSection(signal, {
    title: "Agents",
    load: () => getUpTo("agents", signal),
    headings: ["Name", "Provider", "Model", "Tools", "Defined in"],
    row: agentRow,
    none: "This tenant has no agent.",
  });
  const providers = liveSection(signal, {
    title: "Providers",
    load: () => get(`providers?max_age=${checkedWithin}`, signal),
    headings: ["Name", "Kind", "Who runs the loop", "Health"],
    row: providerRow,
    none: "This tenant has no provider.",
  });
  const mcpServers = liveSection(signal, {
    title: "MCP servers",
    load: () => get(`mcp-servers?max_age=${checkedWithin}`, signal),
    headings: ["Name", "Status", "Tools", "Action"],
    row: mcpServerRow,
    none: "None is declared. Add one under mcp_servers in the config.",
  });
  return pageOf("Status", agents, providers, mcpServers);
}
