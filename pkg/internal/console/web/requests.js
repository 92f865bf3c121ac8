// What the model was sent at a step. It is loaded only when someone asks.

/** @param {SentMessage} message */
function sentMessageOf({ role, content, tool_calls = [] }) {
  return h("div", "log",
    h("strong", {}, role),
    content.map(partOf),
    tool_calls.map((call) => [h("code", {}, visible(call.name)), argumentsOf(call.arguments), outputOf(call.output)]));
}

/** @param {Page<ModelStep> & {agent?: object}} page */
function modelRequestOf({ data: [sent], agent }) {
  if (!sent) return h("p", "muted", "No request is recorded for this step yet.");
  const { instructions, tools, messages, step, seq, answered, ...settings } = sent;
  return [
    h("p", "muted", `Step ${step}, to ${sent.model}`, !answered && ", which gave no answer"),
    h("div", "log", h("strong", {}, "instructions"), h("div", {}, instructions || "None")),
    messages.map(sentMessageOf),
    folded(`Tools (${tools.length})`, argumentsOf(tools)),
    folded("Settings", argumentsOf(settings)),
    folded("The agent as it then was", argumentsOf(agent)),
  ];
}

/**
 * @param {{session_id: string, id: string}} turn
 * @param {number} seq The event that ended the step, or 0 for the turn's first step.
 */
function requestDetails(turn, seq) {
  const body = h("div", "card");
  const details = h("details", "request", h("summary", {}, "Request to the model"), body);
  async function load() {
    if (!details.open) return;
    fill(body, h("p", "muted", "Loading…"));
    try {
      fill(body, modelRequestOf(await get(`${turnPath(turn)}/requests?limit=1&seq=${seq}`, signedIn.signal)));
    } catch (error) {
      fill(body, problem(error, load));
    }
  }
  details.addEventListener("toggle", load);
  return details;
}
