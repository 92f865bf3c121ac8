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

  const user = h("input", { id: "user", placeholder: "optional", maxlength: 256 });
  user.value = draft.user;
  user.addEventListener("input", () => {
    draft.user = user.value.trim();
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
    // A session's agent and user cannot change, so each pair needs its own id.
    const id = "chat-" + draft.idFor("session", draft.agent, draft.user).slice(0, 10);
    await draft.send(id, text);
    if (signal.aborted) return;
    // What was typed during the send belongs to the new session.
    workspace.draft(id).box.value = draft.box.value;
    draft.box.value = "";
    location.hash = sessionLink(id);
  };

  const choice = [
    h("label", { for: "agent" }, "with the agent "), agents,
    h("label", { for: "user" }, " for the user "), user,
  ];
  return h("section", "conversation",
    h("header", {}, backLink(), h("h1", {}, "New session")),
    h("div", "scroller centered", emptyState("Start a conversation", choice)),
    composer(draft, send, report));
}
