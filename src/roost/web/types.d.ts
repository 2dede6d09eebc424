// The parts of the API's answers that the dashboard reads. /api/openapi.json has them in full.

type Child = Node | string | number | boolean | null | undefined | Child[]; // what is not text or a node is left out
type View = (place: Place, signal: AbortSignal) => HTMLElement;

interface Place {
  path: string[];
  query: URLSearchParams;
}

interface Agent {
  id: string;
  name: string;
  kind: string;
  runtime: string;
  model: string | null;
  group: string | null;
  parent: string | null;
  state: string;
  reason: string | null;
  activity: string | null;
  waiting_on: string | null;
  cause: string | null;
  next_try: number | null;
  outcome: string | null;
  failure: string | null;
  work: string | null;
  weakened: string[];
  error: string | null;
  unread: boolean;
  stopped: boolean;
  queued: number;
  dir: string | null;
  branch: string | null;
  cost_usd: number | null;
  known_usd: number;
  estimated_usd: number;
  notional_usd: number;
  input_tokens: number | null;
  output_tokens: number | null;
  created_at: number;
  active_at: number;
  read_at: number | null;
  worker_runtime: string | null;
  warnings: string[];
  plan: PlanStep[];
  spec: Record<string, any>;
}

interface PlanStep {
  text: string;
  status: "pending" | "doing" | "done";
}

interface OpenRequest {
  id: string;
  agent: string;
  kind: string;
  text: string;
  tool: string | null;
  pattern: string | null;
  created_at: number;
}

interface FleetUpdate {
  agents: Agent[];
  removed: string[];
  requests: OpenRequest[];
  seq: number;
  costs: Cost[] | null;
}

interface LogEvent {
  seq: number | null;
  time: number;
  type: string;
  data: any;
  message: string | null;
  chat: string | null;
}

interface Entry {
  role: string;
  text: string;
  message: string;
  status: string | null;
}

interface FileChange {
  path: string;
  status: string;
  added: number | null;
  removed: number | null;
  old_path: string | null;
}

interface Diff {
  files: FileChange[];
  added: number;
  removed: number;
  patch: string | null;
  truncated: boolean;
  conflicts?: string[];
  parts?: (Diff & { agent: string })[];
  masked: boolean;
}

interface Merge {
  parents: string[];
  stopped_by: string | null;
  status: string;
  target: string;
  commit: string | null;
  files: string[];
  output: string | null;
  message: string | null;
  warnings: string[];
}

interface Evidence {
  source: string;
  state: string;
  reason: string | null;
  detail: string | null;
  age_s: number;
  expired: boolean;
  decides: boolean;
}

interface Schedule {
  id: string;
  text: string;
  cron: string | null;
  every: number | null;
  tz: string;
  next_run: number | null;
  paused: boolean;
  reason: string | null;
  last_status: string | null;
  quiet: boolean;
}

interface Blueprint {
  id: string;
  description: string | null;
  params: { key: string; type: string; default: unknown; required: boolean; description: string | null }[];
  asks: Record<string, string | string[] | boolean | null>;
  needs_consent: boolean;
}

interface Cost {
  name: string | null;
  cost_usd: number | null;
  known_usd: number;
  estimated_usd: number;
  notional_usd: number;
  cap_usd: number | null;
}

interface Lane {
  agent: string;
  created_at: number;
  known_usd: number;
  spans: { state: string; reason: string | null; start: number; end: number }[];
}

interface Timeline {
  start: number;
  end: number;
  truncated: boolean;
  spent: { start: number; known_usd: number; estimated_usd: number; notional_usd: number; unpriced: number }[];
  lanes: Lane[];
  left_out: number;
}

interface Run {
  text: string;
  fg?: number | string;
  bg?: number | string;
  bold?: boolean;
  dim?: boolean;
  italic?: boolean;
  underline?: boolean;
  strike?: boolean;
  inverse?: boolean;
  cells?: number;
}

interface TerminalScreen {
  lines: Run[][];
  columns: number;
  rows: number;
  cursor: [number, number];
  cursor_visible: boolean;
}
