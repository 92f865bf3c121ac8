// The inbox, and the controls that answer a call.

/** @param {string} sessionID @param {Pending} call */
function answerControls(sessionID, call) {
  const report = h("div");
  const path = `${sessionPath(sessionID)}/calls/${encodeURIComponent(call.call_id)}`;
  /** @param {string} route @param {object} body */
  const answer = async (route, body) => {
    await post(`${path}/${route}`, { ...body, actor: "the console" });
    /** @type {HTMLElement | null} */ (report.closest("[tabindex]"))?.focus({ preventScroll: true });
    announceChange();
  };
  const needed = call.kind === "approval" ? "approve" : "results";
  if (!may(needed)) return h("p", "muted", `Answering this needs a key with the scope ${needed}.`);

  if (call.kind !== "approval") {
    const output = h("input", { "aria-label": "What happened", placeholder: "What happened? The model is told." });
    return h("div", "answer",
      call.kind === "resolution" && h("p", "muted", "Nobody knows whether this took effect. Check in the tool’s own system first."), output,
      h("div", "buttons",
        action("It worked", report, () => answer("result", { output: output.value || "It worked." }), "primary"),
        action("It failed", report, () => answer("result", { output: output.value || "It failed.", is_error: true }))),
      report);
  }
  if (!JSON.rawJSON) return problem("This browser cannot show numbers exactly. Update it, or use turnbook approvals.");
  const reason = h("input", { "aria-label": "Reason", placeholder: "Reason (optional)", maxlength: 4096 });
  const remember = h("input", { type: "checkbox" });
  /** @param {object} choice */
  const decide = (choice) => answer("approval", { ...choice, reason: reason.value, remember: remember.checked });
  return h("div", "answer", reason,
    h("div", "buttons",
      call.options?.length
        ? call.options.map((option) => action(`${option.name} (${option.kind.replace("_", " ")})`, report, () => decide({ option_id: option.id })))
        : [action("Allow", report, () => decide({ decision: "allow" }), "primary"), action("Deny", report, () => decide({ decision: "deny" }), "danger")],
      h("label", "muted", remember, " Same for this tool in this session")),
    report);
}

/** @param {AbortSignal} signal */
function approvalsView(signal) {
  const report = h("div"), none = h("div", "muted", "Loading…"), cards = h("div", "cards");
  keepLoading(report, signal, 3000, async () => {
    /** @type {Page<Approval>} */
    const waiting = await getUpTo("approvals", signal, 100);
    fill(none, !waiting.data.length && emptyState("Nothing is waiting for you", "A call that needs a person appears here, with exactly what it would do."),
      waiting.next_cursor && "More appear as these are answered.");
    reconcile(cards, waiting.data, (call) => call.call_id + call.kind, (call) =>
      h("article", "card",
        h("header", {}, h("h2", "mono", visible(call.name)), badge("waiting", call.kind === "approval" ? "needs approval" : "outcome unknown"),
          h("span", "muted push", "expires ", timeOf(call.expires_at))),
        h("p", "muted", call.agent, " in ", h("a", { href: sessionLink(call.session_id) }, call.session_id), call.user && ` for ${call.user}`),
        call.title && h("p", {}, visible(call.title)), argumentsOf(call.arguments), answerControls(call.session_id, call)));
  });
  return h("div", "page narrow", h("h1", {}, "Approvals"), report, cards, none);
}
