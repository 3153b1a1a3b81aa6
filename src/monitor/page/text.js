// Numbers as words, and elements that hold text as text: names and errors are never markup.

const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {[number, string][]} */
const SPANS = [[31_557_600_000, "years"], [86_400_000, "days"], [3_600_000, "h"], [60_000, "min"]];

/** @type {Record<string, string>} */
const TONES = {
  running: "good",
  flowing: "good",
  delivering: "good",
  idle: "good",
  waiting: "warning",
  failing: "critical",
  hanging: "critical",
  stuck: "critical",
  damaged: "critical",
};

/** @param {number} events */
export const count = (events) => PLAIN.format(events);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/**
 * The class that colours a component in this state.
 * @param {string} state
 */
export const tone = (state) => TONES[state] ?? "note";

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * A duration, in the largest unit of which it has two.
 * @param {number} ms
 */
export function span(ms) {
  const [unitMs, unit] = SPANS.find(([own]) => ms >= 2 * own) ?? [1000, "s"];
  return `${Math.max(0, Math.floor(ms / unitMs))} ${unit}`;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function html(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, String(value));
  }
  element.append(...children);
  return element;
}
