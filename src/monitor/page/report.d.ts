// What the page uses of /status, which is what `inspect --json` prints.

export interface Report {
  agent: string | null;
  store: string;
  state: string;
  started_ms: number | null;
  at_ms: number;
  channels: Channel[];
  sinks: Sink[];
  sources: Source[];
  findings: Finding[];
}

export interface Channel {
  name: string;
  type: string;
  directory: string;
  configured: boolean;
  status: string;
  accepted_events: number;
  delivered_events: number;
  pending_events: number;
  dead_letters: number;
  lost_events: number;
  purged_events: number;
  moved_events: number;
  pending_bytes: number;
  oldest_age_ms: number | null;
  fill: { percent: number; limit: string } | null;
  in_per_second: number | null;
  out_per_second: number | null;
  full_in_ms: number | null;
  drained_in_ms: number | null;
}

export interface Sink {
  name: string;
  type: string;
  channel: string;
  state: string;
  delivered_events: number;
  last_success_ms: number | null;
}

export interface Source {
  name: string;
  type: string;
  channels: string[];
  state: string;
  waits_for: string[];
  files: { count: number; lag_bytes: number } | null;
  problems: unknown[];
}

export interface Finding {
  cause: string;
  severity: "critical" | "warning" | "note";
  summary: string;
  risk: string;
  remedies: { advice: string; command: string | null }[];
}

/** One line of a chart: its class, and its points as a time and a value. */
export interface Series {
  kind: string;
  points: [number, number][];
}
