// The API's answers, as far as the console reads them. Only the type checker reads this file.

/** An exact decimal. It becomes a float only to size a bar or a chart. */
type Money = string;

interface Page {
  title: string;
  nodes: Node[];
  /** Reads what the page shows. It is never called twice at once. */
  refresh(status: Status): Promise<void> | void;
  /** The least time between refreshes, for a page whose reads are costly. */
  restMs?: number;
  close?(): void;
}

interface Status {
  uptime_seconds: number;
  errors: string[];
  reloads: { error: string | null };
  streams: Record<string, StreamStatus>;
  keyed: Record<string, KeyedStatus>;
  sinks?: Record<string, SinkStatus>;
  sources: Record<string, SourceStatus>;
  http: { connections: number; misdirected: Record<string, number> };
  reply_seconds?: Histogram;
  disk?: { free_bytes: number; total_bytes: number } | null;
  cluster?: Cluster;
}

interface Histogram {
  /** Each upper bound in seconds, with the count of replies up to it. */
  buckets: [number, number][];
  count: number;
}

interface KeyedStatus {
  is_join: boolean;
  rows: number;
  repeats: number;
  matched: number;
  unmatched: number;
  waiting: number;
  keys: number;
  unbooked: number;
  why_unbooked: string | null;
}

interface StreamStatus {
  accepted: number;
  filtered: number;
  rejected: number;
  rejected_by_cause: Record<string, number>;
  refused_requests: number;
}

interface SinkStatus {
  windows_due: number;
  events_due: number;
  failures: number;
  last_success: number | null;
  behind_seconds?: number | null;
  error: string | null;
  taken: string[];
}

interface SourceStatus {
  records: number;
  failures: number;
  error: string | null;
  lag: { items?: number | null; seconds?: number | null };
}

interface Cluster {
  name: string;
  node: string;
  errors: string[];
  unowned: string[];
  sinks: Record<string, { behind_seconds: number; is_failing: boolean }>;
  nodes: ClusterNode[];
  partitions: {
    name: string;
    owner: string;
    phase: string;
    lag: number | null;
    windows_due: number;
    errors: string[];
  }[];
  sources: { name: string; reader: string | null; error?: string | null }[];
}

interface ClusterNode {
  node: string;
  roles: string[];
  version: string;
  is_up: boolean;
  silent_seconds: number;
  plan_agrees: boolean;
  drain: string | null;
  errors: string[];
  edge?: { unsent_bytes: number; unsent_seconds: number; error: string | null } | null;
}

interface Rollup {
  name: string;
  window: string;
  every?: string;
  timezone: string;
  retain: string;
  keys: { name: string; type: string }[];
  measures: { name: string; function: string; type: string }[];
}

type Row = Record<string, string | number | null>;

interface Rows {
  rows: Row[];
  from: string;
  to: string;
  complete_from: string;
  truncated: boolean;
  missing_parts: string[];
  behind_parts: string[];
  waiting_for: string[];
}

interface Reject {
  time: string;
  line: number;
  cause: string;
  reason: string;
  record: string;
  node?: string;
}

interface Refusal {
  time: string;
  status: number;
  stream: string | null;
  request: string;
  reason: string;
  origin: string | null;
  user_agent: string | null;
  node?: string;
}

interface Account {
  id: string;
  prepaid: boolean;
  currency: string;
  balance: Money;
  deposits: Money;
  spend: Money;
  expected?: Money;
}

interface Settings {
  account: string;
  timezone?: string;
  start?: string;
  end?: string;
  paused?: boolean;
  pacing?: string;
  pricing: Record<string, string | undefined>;
  budget: Record<string, Money | undefined>;
  caps?: { impressions: number; per: string }[];
  attribution?: string;
  app?: string;
  max_cpm?: Money;
  unlimited_media_cost?: boolean;
}

interface Campaign extends Settings {
  id: string;
  status: string;
  held: Money;
  expected?: Money;
  pass_rate: number;
  planned?: Money;
  totals: Totals;
  days?: Record<string, Totals>;
}

interface Totals {
  bids: number;
  wins: number;
  impressions: number;
  clicks: number;
  conversions: number;
  actions: number;
  disputed: number;
  uniques: number;
  media_cost: Money;
  spend: Money;
  overspend: Money;
}

interface Dispute {
  auction: string;
  exchange?: string;
  time: string;
  price: Money;
  bid?: Money;
}
