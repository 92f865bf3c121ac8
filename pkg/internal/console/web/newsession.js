// The page that opens a session with its first message.

/** @param {AbortSignal} signal */
function newConversation(signal) {
  const workspace = currentWorkspace();
  const draft = workspace.draft("");
  const report = h("div");
  const agents = h("select", { id: "agent" });
  agents.addEventListener("change", () => {
    draft.agent = agents.value;
  });

  const loadAgents = async () => {
    /** @type {Page<Agent>} */
    const page = await getUpTo("agents", signal);
    fill(agents, page.data.map(({ name }) => h("option", { selected: name === draft.agent }, name)));
    draft.agent = agents.value;
  };
  const agentsLoaded = loadAgents().catch((error) => fill(report, problem(error)));

  /** @param {string} text */
  const send = async (text) => {
    await agentsLoaded;
    if (signal.aborted) return;
    // A session's agent cannot change, so each agent needs its own id.
    const id = "chat-" + draft.idFor("session", draft.agent).slice(0, 10);
    await draft.send(id, text);
    if (signal.aborted) return;
    // What was typed during the send belongs to the new session.
    workspace.draft(id).box.value = draft.box.value;
    draft.box.value = "";
    location.hash = sessionLink(id);
  };

  const choice = [h("label", { for: "agent" }, "with the agent "), agents];
  return h("section", "conversation",
    h("header", {}, backLink(), h("h1", {}, "New session")),
    h("div", "scroller", emptyState("Start a conversation", choice)),
    composer(draft, send, report));
}
