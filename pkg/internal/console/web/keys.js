// Making and revoking the tenant's keys.

/**
 * @param {Key} key
 * @param {HTMLElement} report
 */
function keyRow({ id, name, scopes, status, created_at, expires_at }, report) {
  const revoke = () => change("DELETE", `keys/${encodeURIComponent(id)}`).then(announceChange);
  const isOwn = id === account.caller.id;
  return [
    [h("strong", {}, visible(name ?? "Unnamed")), h("p", "muted mono", id, isOwn && " (this one)")],
    scopes.join(", "),
    badge(status === "active" ? "ok" : status, status),
    [timeOf(created_at), expires_at && h("p", "muted", "until ", timeOf(expires_at))],
    status === "active" && guardedAction("Revoke", report, revoke, "danger"),
  ];
}

function newKeySection() {
  const report = h("div");
  const name = h("input", { maxlength: 256, placeholder: "Who or what it is for" });
  const days = h("input", { inputmode: "numeric", placeholder: "optional" });
  const boxes = account.caller.scopes.map((scope) => h("input", { type: "checkbox", value: scope }));

  async function create() {
    const scopes = boxes.filter((box) => box.checked).map((box) => box.value);
    if (!scopes.length) throw new Error("Choose at least one scope.");
    if (!/^([1-9]\d{0,3})?$/.test(days.value.trim())) throw new Error("Write the days as a whole number, such as 90.");
    const expires_at = Number(days.value) ? new Date(Date.now() + Number(days.value) * dayMS) : undefined;
    /** @type {Key} */
    const made = await post("keys", { name: name.value.trim(), scopes, expires_at });
    const secret = h("code", "secret", made.key);
    fill(report, h("p", { role: "status" }, "Copy it now. It is shown only this once: ", secret));
    announceChange();
  }
  const scopes = h("fieldset", "buttons",
    h("legend", "muted", "Scopes"), boxes.map((box) => h("label", {}, box, " ", box.value)));
  const fields = [field("Name", name), field("Days until it expires", days), scopes];
  const form = formWith(fields, action("Make key", report, create, "primary"), report);
  return h("section", "card", h("h2", {}, "A new key"), form);
}

/** @param {AbortSignal} signal */
function keysView(signal) {
  return pageOf("Keys", newKeySection(), liveSection(signal, {
    title: "The tenant’s keys",
    load: () => getUpTo("keys", signal),
    headings: ["Key", "Scopes", "Status", "Made", "Action"],
    row: keyRow,
    none: "This tenant has no key yet.",
  }));
}
