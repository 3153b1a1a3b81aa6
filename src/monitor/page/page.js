// Asks the agent for its report every second, and shows it. The history is the page's own.

/** @import { Channel, Finding, Report } from "./report.js" */
import { chart, flow } from "./drawing.js";
import { compact, count, html, span, tone } from "./text.js";

const POLL_MS = 1000;
const PATIENCE_MS = 8000;
const HISTORY_MS = 600_000;
const SHORTEST_CHART_MS = 30_000;

/** @type {{ at_ms: number, channels: Channel[] }[]} */
let history = [];

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

async function poll() {
  const report = await fetch("status", { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((answer) => /** @type {Promise<Report>} */ (answer.json()))
    .catch(() => undefined);
  setTimeout(poll, POLL_MS);
  document.body.classList.toggle("stale", !report);
  if (report) {
    show(report);
  } else {
    showVerdict("critical", "the agent does not answer");
  }
}

/** @param {Report} report */
function show(report) {
  const { at_ms, channels, findings, state } = report;
  history = [...history.filter((old) => old.at_ms < at_ms && old.at_ms >= at_ms - HISTORY_MS), { at_ms, channels }];
  const worst = findings.find((finding) => finding.severity !== "note");
  if (worst) {
    showVerdict(worst.severity, worst.cause.replaceAll("_", " "));
  } else {
    showVerdict(tone(state), state === "running" ? "all is well" : state);
  }
  part("agent").textContent = report.agent;
  part("about").textContent = `started ${span(at_ms - (report.started_ms ?? at_ms))} ago · store ${report.store}`;
  // Replacing a command would undo the selection of somebody who is about to copy it.
  const selection = getSelection();
  if (selection?.isCollapsed !== false || !part("findings").contains(selection.anchorNode)) {
    part("findings").replaceChildren(...findings.map(findingCard));
  }
  part("flow").replaceChildren(...(channels.length ? [flow(report)] : []));
  part("channels").replaceChildren(...channels.map((channel) => channelCard(channel, at_ms)));
}

/**
 * @param {string} kind
 * @param {string} text
 */
function showVerdict(kind, text) {
  if (part("verdict").textContent !== text) {
    part("verdict").textContent = text;
  }
  part("verdict").className = `badge ${kind}`;
  document.title = `${text} · flume-wal`;
}

/** @param {Finding} finding */
function findingCard({ severity, summary, risk, remedies }) {
  return html(
    "article",
    `card finding ${severity}`,
    html("h2", "", html("span", "", severity), summary),
    html("p", "quiet", `Risk: ${risk}`),
    ...remedies.map(({ advice, command }) =>
      command ? html("p", "", `${advice}:`, html("code", "", command)) : html("p", "", `${advice}.`),
    ),
  );
}

/**
 * @param {Channel} channel
 * @param {number} nowMs
 */
function channelCard(channel, nowMs) {
  const fromMs = Math.min(history[0].at_ms, nowMs - SHORTEST_CHART_MS);
  /** @type {(title: string, lines: Record<string, (own: Channel) => number | null>) => Element} */
  const figure = (title, lines) => {
    const series = Object.entries(lines).map(([kind, value]) => ({ kind, points: pointsOf(channel, value) }));
    const legend = Object.entries(lines).map(([kind, value]) => html("span", kind, `${kind} ${compact(value(channel) ?? 0)}`));
    return html("figure", "", html("figcaption", "quiet", title, ...legend), chart(series, fromMs, nowMs));
  };
  return html(
    "article",
    "card channel",
    html("div", "title", html("h2", "", `Channel ${channel.name}`), html("span", "quiet", outlook(channel))),
    html(
      "div",
      "charts",
      figure("Events a second", { in: (own) => own.in_per_second, out: (own) => own.out_per_second }),
      figure("Backlog", { pending: (own) => own.pending_events }),
    ),
    html("p", "quiet", books(channel)),
  );
}

/**
 * @param {Channel} channel
 * @param {(own: Channel) => number | null} value
 * @returns {[number, number][]}
 */
function pointsOf(channel, value) {
  return history.flatMap(({ at_ms, channels }) => {
    const then = channels.find((own) => own.directory === channel.directory);
    return then ? [/** @type {[number, number]} */ ([at_ms, value(then) ?? 0])] : [];
  });
}

/** @param {Channel} channel */
function outlook({ oldest_age_ms, full_in_ms, drained_in_ms }) {
  const known = Object.entries({ "oldest event": oldest_age_ms, "full in": full_in_ms, "drained in": drained_in_ms });
  return known.flatMap(([what, ms]) => (ms === null ? [] : [`${what} ${span(ms)}`])).join(" · ");
}

/** @param {Channel} own */
function books(own) {
  const terms = Object.entries({
    delivered: own.delivered_events,
    pending: own.pending_events,
    "dead letters": own.dead_letters,
    lost: own.lost_events,
    ...(own.purged_events ? { purged: own.purged_events } : {}),
    ...(own.moved_events ? { moved: own.moved_events } : {}),
  });
  return `accepted ${count(own.accepted_events)} = ${terms.map(([what, events]) => `${what} ${count(events)}`).join(" + ")}`;
}

await poll();
