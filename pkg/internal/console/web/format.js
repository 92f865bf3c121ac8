// Figures and times, for people.

/** @param {number | null} count */
const formatCount = (count) => (count === null ? "–" : count.toLocaleString("en"));

/** @param {number} usd */
const formatUSD = (usd) => (usd > 0 && usd < 0.0001 ? "<$0.0001" : "$" + usd.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: Math.abs(usd) < 1 ? 4 : 2 }));

/** @param {Usage} usage */
const tokensOf = (usage) => (usage.input_tokens ?? 0) + (usage.output_tokens ?? 0) + (usage.cache_read_tokens ?? 0) + (usage.cache_write_tokens ?? 0);

/** A figure that is not known is never shown as zero. @param {Usage} usage */
function costOf(usage) {
  const figure = usage.cost_usd !== null ? formatUSD(Number(usage.cost_usd)) : usage.output_tokens !== null ? "no price" : "";
  return h("span", { class: "cost", title: usage.cost_usd ?? undefined }, figure, usage.status !== "final" && h("em", {}, figure ? " + " : "cost ", usage.status));
}

/** @param {number} ms */
function formatSpan(ms) {
  const [size, unit] = /** @type {[number, string][]} */ ([[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"]]).find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(unit === "s" ? 1 : 0))} ${unit}`;
}

/** @param {string} from @param {string} to */
const between = (from, to) => formatSpan(Date.parse(to) - Date.parse(from));

/** @param {string} at */
function timeOf(at) {
  const date = new Date(at);
  const today = date.toDateString() === new Date().toDateString();
  const shown = date.toLocaleString([], { hour: "numeric", minute: "2-digit", ...(!today && { month: "short", day: "numeric" }) });
  return h("time", { datetime: at, title: date.toLocaleString() }, shown);
}

/** Spells out the characters that would hide or reorder text. @param {string} text */
const visible = (text) =>
  text.replace(/[^\P{C}\n]|[^\P{Z} ]|\p{Default_Ignorable_Code_Point}/gu, (found) =>
    found.split("").map((unit) => "\\u" + unit.charCodeAt(0).toString(16).padStart(4, "0")).join(""));

/** @param {unknown} value */
const argumentsOf = (value) => h("pre", "arguments", visible(JSON.stringify(value, null, 2)));
