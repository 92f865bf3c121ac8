// The fields in which an approver changes a call's arguments.

class ArgumentEditor {
  /** @param {Pending} call */
  constructor(call) {
    this.given = /** @type {Record<string, unknown>} */ (call.arguments);
    this.fields = (call.editable ?? []).map((name) => {
      const value = this.given[name];
      // A field cannot hold a line break, and hides some characters, so such a text is edited as JSON too.
      const isText = typeof value === "string" && !value.includes("\n") && visible(value) === value;
      const shown = isText ? value : visible(JSON.stringify(value) ?? "");
      return { name, isText, shown, input: h("input", { class: "mono", value: shown, spellcheck: "false" }) };
    });
    const labels = this.fields.map(({ name, input }) => h("label", {}, h("span", "mono", visible(name)), input));
    this.element = h("div", "edits", labels);
  }

  /** Returns all of the arguments, with the changes. It throws if one cannot be read. */
  read() {
    const edited = { ...this.given };
    for (const { name, isText, shown, input } of this.fields) {
      if (input.value === shown) continue;
      if (isText) edited[name] = input.value;
      else if (input.value.trim() === "") delete edited[name];
      else edited[name] = readValue(name, input.value);
    }
    return edited;
  }
}

/**
 * @param {string} name
 * @param {string} text
 */
function readValue(name, text) {
  try {
    return parseExactly(text);
  } catch {
    throw new Error(`${name}: write a number such as 19.90, or other JSON, with text in double quotes.`);
  }
}
