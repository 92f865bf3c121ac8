// The views for a credential that cannot list anything.

/** Takes the result of a call whose ids the person has been given. */
function resultsView() {
  const report = h("div");
  const session = h("input", { maxlength: 128, value: account.caller.session_id ?? "" });
  const call = h("input", { maxlength: 128 });
  const output = h("input", { placeholder: "The model is told" });
  const failed = h("input", { type: "checkbox" });

  async function send() {
    if (![session, call, output].every((box) => box.value.trim())) throw new Error("Fill in all three fields.");
    const path = `${sessionPath(session.value.trim())}/calls/${encodeURIComponent(call.value.trim())}/result`;
    /** @type {Outcome} */
    const outcome = await post(path, { output: output.value, is_error: failed.checked, actor: actorName() });
    const late = outcome.late && " It came late, so the model was not told.";
    fill(report, h("p", { role: "status" }, describeOutcome(outcome), late));
  }
  const fields = [
    field("Session id", session), field("Call id", call), field("What happened", output),
    h("label", {}, failed, " The call failed"),
  ];
  return pageOf("Results", h("section", "card",
    h("p", "muted", "Give the result of a call that waits for one, or say how an unknown call ended."),
    formWith(fields, action("Send result", report, send, "primary"), report)));
}

function nothingToShowView() {
  const hint = `It has the scopes ${account.caller.scopes.join(", ")}, which are for apps that call the API. ` +
    "To see sessions here, sign in with a key that also has read.";
  return pageOf("Signed in", emptyState("This key is for an app", hint));
}
