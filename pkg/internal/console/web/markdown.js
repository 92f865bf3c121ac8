// The Markdown that models write, as elements. Markup in it stays text, and nothing in it is ever fetched.

const maxMarkdownLength = 200_000;
const maxMarkdownDepth = 8;

const inlineMarkdown = new RegExp([
  /`(?<code>[^`\n]+)`/,
  /\*\*(?<strong>[^\s*](?:[^\n*]|\*(?!\*))*)\*\*/,
  /(?<![\w*])\*(?<em>[^\s*][^\n*]*)(?<=\S)\*(?![\w*])/,
  /(?<![\w_])_(?<em2>[^\s_][^\n_]*)(?<=\S)_(?![\w_])/,
  /!?\[(?<label>[^[\]\n]*)\]\((?<address>https?:\/\/[^\s()[\]]+)\)/,
].map((pattern) => pattern.source).join("|"), "g");

/**
 * A model may have been told what to write by an attacker, so a link always shows its host.
 * @param {string} label
 * @param {string} address
 */
function markdownLink(label, address) {
  const url = URL.parse(address);
  if (!url) return `${label} (${address})`;
  const link = h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, visible(label || url.href));
  return [link, h("span", "muted", ` (${url.host})`)];
}

/**
 * @param {string} text
 * @returns {Child[]}
 */
function markdownSpans(text) {
  const spans = [];
  let end = 0;
  for (const match of text.matchAll(inlineMarkdown)) {
    const { code, strong, em, em2, label, address } = match.groups ?? {};
    spans.push(text.slice(end, match.index));
    end = match.index + match[0].length;
    if (code) spans.push(h("code", {}, code));
    else if (strong) spans.push(h("strong", {}, markdownSpans(strong)));
    else if (address) spans.push(markdownLink(label, address));
    else spans.push(h("em", {}, markdownSpans(em ?? em2)));
  }
  return [spans, text.slice(end)];
}

const listMarker = /^ ?(?:[-*+]|(\d{1,9})[.)]) +/;
const codeFence = /^ *```/;

/** @param {string} line */
const tableCells = (line) => line.trim().replace(/^\||\|$/g, "").split("|").map((cell) => cell.trim());

/** Reads one block after another. */
class MarkdownReader {
  #at = 0;

  /** @param {string[]} lines */
  constructor(lines, depth = 0) {
    this.lines = lines;
    this.depth = depth;
  }

  /** @returns {Child[]} */
  blocks() {
    if (this.depth > maxMarkdownDepth) return [h("p", {}, this.lines.join("\n"))];
    /** @type {Child[]} */
    const blocks = [];
    while (this.#at < this.lines.length) {
      const read = this.#readerHere();
      if (read) blocks.push(read());
      else blocks.push(h("p", {}, markdownSpans(this.#takeWhile(() => !this.#readerHere()).join("\n"))));
    }
    return blocks;
  }

  /** @returns {(() => Child) | undefined} Nothing, if the present line is part of a paragraph. */
  #readerHere() {
    const line = this.lines[this.#at];
    if (!line.trim()) return () => this.#skipLine();
    if (codeFence.test(line)) return () => this.#code();
    if (/^#{1,6} /.test(line)) return () => h("p", "heading", markdownSpans(this.#take().replace(/^#+ +/, "")));
    if (/^(---+|\*\*\*+)$/.test(line.trim())) return () => [this.#skipLine(), h("hr")];
    if (line.startsWith(">")) return () => this.#quote();
    if (listMarker.test(line)) return () => this.#list();
    return this.#isAtTable() ? () => this.#table() : undefined;
  }

  #take() {
    return this.lines[this.#at++];
  }

  #skipLine() {
    this.#take();
    return null;
  }

  /** @param {(line: string) => boolean} holds */
  #takeWhile(holds) {
    const taken = [];
    while (this.#at < this.lines.length && holds(this.lines[this.#at])) taken.push(this.#take());
    return taken;
  }

  /** @param {string[]} lines */
  #nested(lines) {
    return new MarkdownReader(lines, this.depth + 1).blocks();
  }

  #code() {
    this.#skipLine();
    const lines = this.#takeWhile((line) => !codeFence.test(line));
    this.#skipLine();
    return h("pre", {}, lines.join("\n"));
  }

  #quote() {
    const lines = this.#takeWhile((line) => line.startsWith(">"));
    return h("blockquote", {}, this.#nested(lines.map((line) => line.replace(/^> ?/, ""))));
  }

  /** Each item keeps the number that was written, since that may be a figure. */
  #list() {
    const markerHere = () => this.lines[this.#at]?.match(listMarker);
    const isNumbered = Boolean(markerHere()?.[1]);
    const items = [];
    for (let marker = markerHere(); marker && Boolean(marker[1]) === isNumbered; marker = markerHere()) {
      const first = this.#take().slice(marker[0].length);
      const indent = new RegExp(`^ {1,${marker[0].length}}`);
      const rest = this.#takeWhile((line) => !line.trim() || line.startsWith("  "));
      items.push(h("li", { value: marker[1] }, this.#nested([first, ...rest.map((line) => line.replace(indent, ""))])));
    }
    return h(isNumbered ? "ol" : "ul", {}, items);
  }

  #isAtTable() {
    const [line, next = ""] = this.lines.slice(this.#at, this.#at + 2);
    return line.includes("|") && next.includes("|") && tableCells(next).every((cell) => /^:?-+:?$/.test(cell));
  }

  #table() {
    const headings = tableCells(this.#take());
    this.#skipLine();
    const rows = this.#takeWhile((line) => line.includes("|")).map((line) => tableCells(line).map(markdownSpans));
    return table(headings.map((heading) => heading.replaceAll("**", "")), rows, "");
  }
}

/** @param {string} text */
function answerOf(text) {
  if (text.length > maxMarkdownLength) return h("div", "said", text);
  return h("div", "said markdown", new MarkdownReader(text.split(/\r?\n/)).blocks());
}
