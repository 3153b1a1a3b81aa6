// The flow as a diagram, and the charts.

/** @import { Report, Series } from "./report.js" */
import { bytes, compact, count, span, svg, tone } from "./text.js";

const BOX = { width: 270, height: 68, gap: 14 };
const FLOW_WIDTH = 1040;
const CHART = { width: 500, height: 120, left: 44, top: 8, bottom: 100 };

/** @typedef {{ name: string, type: string, state: string, lines: string[], fill?: number }} Box */

/**
 * Sources, channels and sinks in three columns, with a line for each way that events take.
 * @param {Report} report
 */
export function flow(report) {
  const columns = boxes(report);
  const pitch = BOX.height + BOX.gap;
  const height = Math.max(...columns.map((column) => column.length)) * pitch;
  /** @type {(column: number, row: number) => [number, number]} */
  const corner = (column, row) => [
    1 + (column * (FLOW_WIDTH - BOX.width - 2)) / 2,
    (height - columns[column].length * pitch + BOX.gap) / 2 + row * pitch,
  ];
  /** @param {string} name */
  const channel = (name) => corner(1, report.channels.findIndex((own) => own.name === name));
  const puts = report.sources.flatMap((source, row) =>
    source.channels.map((name) => edge(corner(0, row), channel(name), source.state)),
  );
  const takes = report.sinks.map((sink, row) => edge(channel(sink.channel), corner(2, row), sink.state));
  const nodes = columns.flatMap((own, column) => own.map((box, row) => node(box, corner(column, row))));
  return svg("svg", { viewBox: `0 0 ${FLOW_WIDTH} ${height}` }, ...puts, ...takes, ...nodes);
}

/**
 * @param {Report} report
 * @returns {Box[][]}
 */
function boxes({ sources, channels, sinks, at_ms }) {
  return [
    sources.map((own) => ({
      ...own,
      lines: [
        own.files?.count ? `${count(own.files.count)} file(s), ${bytes(own.files.lag_bytes)} unread` : "",
        own.waits_for.length ? `waits for ${own.waits_for.join(", ")}` : "",
        own.problems.length ? `${own.problems.length} problem(s)` : "",
      ].filter(Boolean),
    })),
    channels.map((own) => ({
      ...own,
      state: own.status,
      fill: own.configured ? own.fill?.percent : undefined,
      lines: [
        `${count(own.pending_events)} pending, ${bytes(own.pending_bytes)}`,
        own.configured && own.fill ? `${Math.floor(own.fill.percent)}% of ${own.fill.limit}` : "not configured",
      ],
    })),
    sinks.map((own) => ({
      ...own,
      lines: [
        `${count(own.delivered_events)} delivered`,
        own.last_success_ms === null ? "no success yet" : `last success ${span(at_ms - own.last_success_ms)} ago`,
      ],
    })),
  ];
}

/**
 * @param {Box} box
 * @param {[number, number]} corner
 */
function node({ name, type, state, lines, fill }, [x, y]) {
  const title = `${name} · ${type}`;
  /** @type {(kind: string, percent: number) => Element} */
  const bar = (kind, percent) =>
    svg("rect", { class: kind, x: 12, y: 60, height: 3, width: ((BOX.width - 24) * percent) / 100 });
  return svg(
    "g",
    { class: `node ${tone(state)}`, transform: `translate(${x} ${y})` },
    svg("title", {}, title),
    svg("rect", { class: "box", width: BOX.width, height: BOX.height, rx: 8 }),
    svg("text", { class: "name", x: 12, y: 20 }, title.length > 20 ? `${title.slice(0, 19)}…` : title),
    svg("text", { class: "state", x: BOX.width - 12, y: 20 }, state),
    ...lines.slice(0, 2).map((line, row) => svg("text", { x: 12, y: 38 + 16 * row }, line)),
    ...(fill === undefined ? [] : [bar("track", 100), bar("level", fill)]),
  );
}

/**
 * A line between the boxes with these corners.
 * @param {[number, number]} from
 * @param {[number, number]} to
 * @param {string} state
 */
function edge(from, to, state) {
  const [x1, y1, x2, y2] = [from[0] + BOX.width, from[1] + BOX.height / 2, to[0], to[1] + BOX.height / 2];
  const bend = (x1 + x2) / 2;
  const curve = `M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}`;
  return svg("path", { class: `edge ${tone(state)}`, d: `${curve}m-7 -5l7 5l-7 5` });
}

/**
 * Lines over the time from `fromMs` to `toMs`, on a scale that starts at 0.
 * @param {Series[]} lines
 * @param {number} fromMs
 * @param {number} toMs
 */
export function chart(lines, fromMs, toMs) {
  const { width, height, left, top, bottom } = CHART;
  const most = Math.max(2, ...lines.flatMap(({ points }) => points.map(([, value]) => value)));
  const power = 10 ** Math.floor(Math.log10(most));
  const scale = power * ([1, 2, 4, 6, 8].find((step) => step * power >= most) ?? 10);
  /** @param {number} value */
  const y = (value) => bottom - ((bottom - top) * value) / scale;
  /** @param {[number, number]} point */
  const place = ([ms, value]) => `${left + ((width - left) * (ms - fromMs)) / (toMs - fromMs)},${y(value)}`;
  const grid = [0, scale / 2, scale].flatMap((value) => [
    svg("line", { class: "grid", x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { class: "end", x: left - 6, y: y(value) + 4 }, compact(value)),
  ]);
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}` },
    ...grid,
    svg("text", { x: left, y: height - 4 }, `${span(toMs - fromMs)} ago`),
    svg("text", { class: "end", x: width, y: height - 4 }, "now"),
    ...lines.map(({ kind, points }) => svg("polyline", { class: `series ${kind}`, points: points.map(place).join(" ") })),
  );
}
