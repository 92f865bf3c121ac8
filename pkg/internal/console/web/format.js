// Figures, times and arguments, as people read them.

const dayMS = 86_400_000;

/** @param {number | null} count */
const formatCount = (count) => (count === null ? "–" : count.toLocaleString("en"));

/** @param {number} usd */
function formatUSD(usd) {
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const maximumFractionDigits = Math.abs(usd) < 1 ? 4 : 2;
  return "$" + usd.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits });
}

/** @param {Usage} usage */
function tokensOf({ input_tokens, output_tokens, cache_read_tokens, cache_write_tokens }) {
  return (input_tokens ?? 0) + (output_tokens ?? 0) + (cache_read_tokens ?? 0) + (cache_write_tokens ?? 0);
}

/** @param {Usage} usage */
const formatTokens = (usage) => formatCount(usage.output_tokens === null ? null : tokensOf(usage));

/**
 * A cost that is not known is never shown as zero.
 * @param {Usage} usage
 */
function costOf(usage) {
  let figure = "";
  if (usage.cost_usd !== null) figure = formatUSD(Number(usage.cost_usd));
  else if (usage.priced_cost_usd) figure = `${formatUSD(Number(usage.priced_cost_usd))} + unpriced`;
  else if (usage.output_tokens !== null) figure = "no price";
  const caveat = usage.status !== "final" && h("em", {}, figure ? " + " : "cost ", usage.status);
  return h("span", { class: "cost", title: usage.cost_usd ?? undefined }, figure, caveat);
}

const timeUnits = [
  { name: "d", ms: dayMS, decimals: 0 },
  { name: "h", ms: 3_600_000, decimals: 0 },
  { name: "min", ms: 60_000, decimals: 0 },
  { name: "s", ms: 1000, decimals: 1 },
];

/**
 * The time between two timestamps, in the largest unit that fits.
 * @param {string} from
 * @param {string} to
 */
function between(from, to) {
  const ms = Date.parse(to) - Date.parse(from);
  const unit = timeUnits.find((unit) => ms >= unit.ms);
  if (!unit) return `${ms} ms`;
  const rounded = Number((ms / unit.ms).toFixed(unit.decimals));
  return `${rounded} ${unit.name}`;
}

/**
 * The time since a timestamp, in whole seconds at least. This clock may be behind the server's.
 * @param {string} at
 */
function elapsedSince(at) {
  const seconds = Math.max(1, Math.round((Date.now() - Date.parse(at)) / 1000));
  return between(at, new Date(Date.parse(at) + seconds * 1000).toISOString());
}

/**
 * The day in UTC, as the API writes it.
 * @param {number} ms
 */
const dateOf = (ms) => new Date(ms).toISOString().slice(0, 10);

/** @param {string} at */
function timeOf(at, withSeconds = false) {
  const date = new Date(at);
  /** @type {Intl.DateTimeFormatOptions} */
  const format = { hour: "numeric", minute: "2-digit", second: withSeconds ? "2-digit" : undefined };
  const isToday = date.toDateString() === new Date().toDateString();
  if (!isToday) {
    format.month = "short";
    format.day = "numeric";
  }
  return h("time", { datetime: at, title: date.toLocaleString() }, date.toLocaleString([], format));
}

/** Control characters other than a line break, spaces other than the plain one, and whatever has no shape. */
const hiddenCharacter = /[^\P{C}\n]|[^\P{Z} ]|\p{Default_Ignorable_Code_Point}/gu;

/** @param {string} codeUnit */
const unicodeEscape = (codeUnit) => "\\u" + codeUnit.charCodeAt(0).toString(16).padStart(4, "0");

/**
 * Writes as escapes the characters that could hide or reorder the text that a person approves.
 * @param {string} text
 */
const visible = (text) => text.replace(hiddenCharacter, (found) => found.split("").map(unicodeEscape).join(""));

/** @param {unknown} value */
const argumentsOf = (value) => h("pre", "arguments", visible(JSON.stringify(value, null, 2)));
