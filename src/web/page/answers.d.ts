// The parts of the API's answers that the page reads. /openapi.json describes them in full.
// Times are ISO 8601 text, and fields that end in `_s` are seconds.

export interface Answers {
  status: Overview;
  starving: { verdict: string[]; queues: Starved[] };
  why: Diagnosis;
  fix: {
    verdict: string[];
    fixes: Recommendation[];
    baseline: Outcome | null;
    assumptions: string[];
  };
  timeline: Chart;
  groups: Standing[];
  demands: DemandRow[];
  grants: GrantRow[];
  log: { seq: number };
  lines: Line[];
  explain: Explanation;
  'what-if': Comparison;
  sql: Rows;
  schema: {
    views: (Described & { columns: Described[] })[];
    cookbook: { title: string; description: string; query: string }[];
  };
}

/** What `fairlog report` embeds. It opens on the first page. */
export interface Report {
  pages: { view: string; name: string; group: string | null }[];
  answers: {
    name: string;
    query: Record<string, unknown>;
    answer: unknown;
  }[];
}

export type Resources = Record<string, number | string>;
type Amounts = Record<string, number>;
type Described = { name: string; description: string };
type Stretch = { since: string; until: string };

export interface Overview {
  mode: 'live' | 'simulated' | 'observed';
  seq: number;
  at: string;
  round: number;
  revision: number;
  order: string;
  hosts: Record<string, number>;
  resources: ({ name: string } & Record<
    'capacity' | 'unlimited_hosts' | 'in_use' | 'warm' | 'held' | 'free',
    number
  >)[];
  labels: LabelRow[];
  reservations: {
    demand: number;
    label: string;
    hosts: string[];
    start_by: string | null;
    estimated_start: string | null;
  }[];
}

export interface LabelRow extends Record<
  'min_ready' | 'in_use' | 'ready' | 'held' | 'building' | 'ending' | 'waiting',
  number
> {
  name: string;
  cause: string | null;
  oldest_wait_s: number | null;
}

interface DemandRow {
  id: number;
  label: string;
  group_name: string | null;
  user: string | null;
  waiting: number;
  cause: string | null;
  waited_s: number;
}

interface GrantRow {
  id: number;
  label: string;
  host: string;
  resources: Resources;
  state: string;
  age_s: number;
  reason: string | null;
}

export interface Line {
  seq: number;
  at: string;
  actor: string;
  kind: string;
  text: string;
  demand: number | null;
  grant: number | null;
}

interface Chart extends Stretch {
  sampled: boolean;
  resource: string;
  resources: string[];
  capacity: number[];
  bands: { name: string | null; used: number[]; waiting: number[] }[];
  marks: { seq: number; at: string; actor: string; text: string }[];
}

export interface Standing extends Record<
  'quota' | 'cap' | 'entitled' | 'in_use' | 'borrowed' | 'waiting',
  Amounts
> {
  name: string;
  depth: number;
  recent_use: number;
}

interface Starved {
  label: string;
  group: string | null;
  cause: string;
  longest_wait_s: number;
  longest_starvation: Stretch | null;
  granted: number;
  cause_now: string | null;
  oldest_wait_s: number | null;
}

type Asker = { label: string; group: string | null; user: string | null; grants: number };
type Revision = { revision: number; at: string; round: number; summary: string };

export interface Diagnosis extends Stretch {
  subject: { label?: string; group?: string; user?: string; demand?: number };
  verdict: string[];
  findings: string[];
  cause: string | null;
  longest_wait_s: number;
  waited_s: number;
  passed_over: number;
  granted: number;
  rejected: number;
  preempted: number;
  preemptors: { demand: number }[];
  causes: { cause: string; seconds: number; meaning: string }[];
  longest_wait: { demand: number | null } | null;
  longest_starvation: { round: number } | null;
  rivals: Asker[];
  passes: {
    round: number;
    at: string;
    cause: string | null;
    grants: number;
    grant: number;
    label: string;
    group: string | null;
  }[];
  timeline: (Stretch & { waited_s: Amounts; granted: number; passed_over: number })[];
  revisions: Revision[];
  onset: { revision: Revision } | null;
  scene: Scene | null;
  waiting: { first: number | null }[];
  demand: Outlook | null;
}

type ResourceStats = Record<'mean' | 'max', Amounts>;

export interface Scene {
  round: number;
  label: string;
  demand: number | null;
  waited_s: number;
  cause_s: number;
  exhausted_s: number;
  requested_stats: ResourceStats;
  free_stats: ResourceStats;
  holders: (Asker & {
    held: number;
    duration_s: number;
    resource_stats: ResourceStats;
    share: number;
  })[];
  holds: { grant: number }[];
  obstacle: { demand?: number };
}

export interface Outlook {
  asked: {
    asks: { label: string; count: number; resources?: Resources }[];
    group?: string;
    user?: string;
    priority?: number;
    limit?: number;
    foreign?: { id?: string };
  };
  place: number | null;
  queue_length: number;
  estimated_start: string | null;
}

interface UnitWaits {
  granted: number;
  mean_wait_s: number;
  preempted: number;
}

interface Outcome extends Record<'own' | 'others', UnitWaits> {
  longest_starvation_s: number;
  lost_work: string | null;
}

export interface Recommendation {
  change: string;
  variant: { set: string[]; add_hosts: Record<string, number> };
  effect: number;
  net_effect: number;
  outcome: Outcome;
}

export type Source = { file: string | null; revision: number | null };

export interface Explanation {
  reason: string;
  grant: number | null;
  demand: number | null;
  other_grants: number[];
  round: number | null;
  at: string;
  revision: number;
  label: string;
  resources: Resources;
  winner: string | null;
  decided_by: string | null;
  agrees: boolean | null;
  host_count: number;
  passed: number;
  filters: { name: string; removed: number; alone: number }[];
  weighers: {
    name: string;
    measures: string;
    multiplier: number;
    flips_at: number | null;
    source: Source;
  }[];
  hosts: Verdict[];
}

export interface Verdict {
  host: string;
  rank: number | null;
  score: number | null;
  parts: Record<'raw' | 'normalised' | 'multiplier' | 'score', number>[];
  refused: {
    rule: string;
    wanted: string;
    had: string;
    exclusion?: { kind: string; value?: number | string };
  }[];
}

export type Waits = Record<
  | 'granted'
  | 'stocked'
  | 'waiting'
  | 'rejected'
  | 'preempted'
  | 'mean_wait_s'
  | 'p50_wait_s'
  | 'p95_wait_s'
  | 'longest_wait_s'
  | 'longest_starvation_s',
  number
>;

export interface Measures {
  since: string;
  until: string;
  all: Waits;
  labels: Record<string, Waits>;
  groups: Record<string, Waits>;
  resources: Record<string, { used: number; stranded: number }>;
  hosts_in_use: number;
}

export type Run = { changes: string[]; measures: Measures; within_error: boolean };
export type Comparison = {
  recorded: Measures;
  baseline: Run | null;
  runs: Run[];
  assumptions: string[];
};
export type Rows = { columns: string[]; rows: unknown[][] };
