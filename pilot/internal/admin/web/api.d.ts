// Code generated from the Go package api by `make surface`. DO NOT EDIT.

export interface Error {
  error: string;
}

export interface Endpoints {
  address?: string;
  zone?: string;
  cluster?: string;
}

export interface DrainRequest extends Endpoints {
  for?: string;
  force?: boolean;
}

export interface Drain extends Endpoints {
  act: Act;
  until?: string;
  force?: boolean;
  reach?: DrainReach;
}

export interface DrainReach {
  endpoints: number;
  clusters?: string[];
  suspended?: string[];
}

export interface Fleet {
  id?: string;
  self?: string;
  store?: Store;
  replicas?: Member[];
  formerly?: string;
  digests?: Record<string, string>;
}

export interface Store {
  name: string;
  error?: string;
  since?: string;
}

export interface Member {
  name: string;
  leader?: boolean;
  ready: boolean;
  draining?: boolean;
  gone?: boolean;
  seen?: string;
  read?: string;
  serving?: string;
  proxies: number;
  differs?: string[];
}

export interface Act {
  at: string;
  by?: string;
  reason?: string;
}

export interface Log {
  entries: LogEntry[];
}

export interface LogEntry {
  at: string;
  kind: string;
  revision?: string;
  who?: string;
  reason?: string;
  message: string;
}

export interface GatewayList {
  gateways?: GatewayObject[];
  gatewayCount: number;
  routes?: GatewayObject[];
  routeCount: number;
}

export interface GatewayObject {
  kind: string;
  name: string;
  hostnames?: string[];
  addresses?: string[];
  listeners?: GatewayListener[];
  parents?: string[];
  backends?: string[];
  faults?: GatewayFault[];
}

export interface GatewayListener {
  name: string;
  protocol: string;
  port: number;
  routes: number;
}

export interface GatewayFault {
  part?: string;
  condition: string;
  reason: string;
  message?: string;
}

export interface Graph {
  nodes: GraphNode[];
  omitted: number;
}

export interface GraphNode extends Ref {
  stage: string;
  state: State;
  summary?: string;
  next?: number[];
}

export interface Convergence {
  samples: ConvergenceSample[];
}

export interface ConvergenceSample {
  at: string;
  proxies: number;
  p50Ms: number;
  p99Ms: number;
  maxMs: number;
}

export interface Caller {
  identity?: string;
  mayChange: boolean;
}

export interface Plot {
  unit: string;
  canaries?: number[][];
  others?: number[][];
  before?: boolean;
}

export type State = "refusing" | "lacking" | "stuck" | "pending" | "synced";

export interface Proxy {
  stream: number;
  id: string;
  cluster?: string;
  locality?: string;
  identity?: string;
  address?: string;
  agent?: string;
  protocol: string;
  connected: string;
  state: State;
  detail?: string;
  revision?: string;
  canary?: boolean;
  fallback?: boolean;
  replica?: string;
}

export interface ProxyList {
  matched: number;
  proxies: Proxy[];
  counts: Counts;
}

export interface ProxyStreams {
  streams: ProxyDetail[];
}

export interface ProxyDetail extends Proxy {
  types?: TypeStatus[];
  refusals?: Refusal[];
  withheld?: Withheld[];
  lacks?: Lack[];
  problems?: Problem[];
  pushes?: Push[];
}

export interface TypeStatus {
  type: string;
  state: State;
  sent?: string;
  acked?: string;
  waitingOn?: Ref[];
}

export interface Ref {
  type: string;
  name: string;
  origin?: string;
}

export interface Withheld extends Ref {
  reason: string;
}

export type LackKind = "withheld" | "missing" | "expired";

export interface Lack extends Ref {
  kind: LackKind;
  reason: string;
  needed: boolean;
}

export interface LackGroup extends Lack {
  count: number;
  proxies: string[];
}

export interface Roster {
  absent?: AbsentProxy[];
  connected?: string[];
}

export interface AbsentProxy {
  id: string;
  cluster?: string;
  address?: string;
  since?: string;
}

export interface Refusal {
  type: string;
  message: string;
  at: string;
  resources?: Ref[];
}

export interface RefusalGroup extends Refusal {
  count: number;
  proxies: string[];
}

export interface Push {
  at: string;
  type: string;
  version: string;
  resources: number;
  bytes: number;
  reasons?: string[];
  outcome: string;
  debouncedMs: number;
  queuedMs: number;
  answeredMs: number;
}

export type Phase = "complete" | "progressing" | "paused" | "halted" | "aborted" | "rolled-back" | "frozen";

export interface Rollout {
  phase: Phase;
  latest?: string;
  serving?: string;
  read?: string;
  since?: string;
  message?: string;
  waves?: string[];
  wave: number;
  nextWave?: string;
  concerned: number;
  reached: number;
  acknowledged: number;
  refusal?: RefusalGroup;
  mayResume?: boolean;
  mayOverride?: boolean;
  verdicts?: Verdict[];
  canaries?: string[];
  rollback?: Act;
  hold?: boolean;
  freeze?: Act;
  drains?: Drain[];
  unshared?: number;
}

export interface Verdict {
  gate: string;
  answer: string;
  reason?: string;
  inconclusive?: boolean;
  details?: unknown;
}

export interface RollbackRequest {
  revision?: string;
  hold?: boolean;
}

export interface History {
  revisions: Revision[];
  previous?: string;
}

export interface Revision {
  name: string;
  at: string;
  cause?: string;
  latest?: boolean;
  serving?: boolean;
  accepted?: boolean;
  refused?: boolean;
  proxies: number;
  author?: string;
  commit?: string;
  changes?: string;
  outcome?: string;
  why?: string;
}

export interface PreviewRequest {
  path: string;
  files: File[];
}

export interface File {
  name: string;
  data: string;
}

export interface Diff {
  from: string;
  to?: string;
  changes: Change[];
  closedPorts?: ClosedPort[];
  replaces?: string;
  live?: string;
  reach?: Reach;
  problems?: Problem[];
}

export interface ClosedPort {
  listener: string;
  address: string;
}

export interface Reach {
  proxies: number;
  connected: number;
  examples?: string[];
  partial?: boolean;
}

export interface Change extends Ref {
  op: string;
  scope?: string;
  drains?: string;
  fields?: FieldChange[];
}

export interface FieldChange {
  path: string;
  old?: unknown;
  new?: unknown;
  movedFrom?: string;
  item?: unknown;
}

export interface ResourceList {
  revision: string;
  resources: Resource[];
}

export interface Resource extends Ref {
  version: string;
  scope?: string;
  match?: unknown;
  priority?: number;
  overrides?: Ref[];
  redacted?: boolean;
  patches?: string[];
  hosts?: Ref[];
  body: unknown;
}

export interface Status {
  version: string;
  started: string;
  ready: boolean;
  notReady?: string;
  proxies: Counts;
  views: number;
  rollout: Rollout;
  sources?: Source[];
  documents: number;
  resources?: Record<string, number>;
  held?: Document[];
  refusals?: RefusalGroup[];
  lacks?: LackGroup[];
  problems?: Problem[];
  shares?: Share[];
  agents?: Agent[];
  certificates?: Certificates;
  fleet?: Fleet;
}

export interface Share {
  view: string;
  revision: string;
  proxies: number;
  synced: number;
}

export interface Certificates {
  total: number;
  expiring: number;
  expired: number;
  next?: Certificate[];
}

export interface Certificate extends Ref {
  subject: string;
  ca?: boolean;
  notAfter: string;
  expiring?: boolean;
  expired?: boolean;
}

export interface CertificateList {
  matched: number;
  certificates: Certificate[];
}

export interface Agent {
  name: string;
  count: number;
  older?: boolean;
}

export interface Counts {
  total: number;
  synced: number;
  pending: number;
  stuck: number;
  refusing: number;
  lacking: number;
}

export interface Source {
  name: string;
  kind: string;
  synced: boolean;
  stale?: boolean;
  message?: string;
  unused?: boolean;
}

export interface Document {
  name: string;
  kind: string;
  resources: number;
  held?: boolean;
  heldSince?: string;
  needsApproval?: boolean;
  problems?: Problem[];
}

export interface Problem {
  severity: string;
  file?: string;
  line?: number;
  column?: number;
  path?: string;
  message: string;
  suggestion?: string;
}

export interface Reloaded {
  at: string;
}

export interface Progress {
  ready: boolean;
  notReady?: string;
  proxies: Counts;
  rollout: Rollout;
  sources?: Source[];
  held?: Document[];
  refusals?: RefusalGroup[];
  lacks?: LackGroup[];
  problems?: Problem[];
  incomplete?: Problem[];
  unmatched?: string[];
  skipped?: string[];
  behind?: Proxy[];
  live?: string;
}

export interface ApproveRequest {
  documents?: string[];
  edits?: string;
}

export interface Approval extends Diff {
  documents: string[];
  edits: string;
}

export interface Approved {
  documents: string[];
}

export interface Trace {
  proxy?: string;
  revision?: string;
  view?: string;
  ways: Way[];
  notes?: string[];
}

export type Outcome = "forwarded" | "answered" | "closed" | "unknown";

export interface Way {
  if?: string[];
  share: number;
  steps?: Step[];
  outcome: Outcome;
  reason?: string;
  status?: number;
  location?: string;
  cluster?: string;
  host?: string;
  path?: string;
  mirrors?: string[];
  endpoints?: Endpoint[];
  endpointCount?: number;
}

export interface Step extends Ref {
  detail?: string;
  doubt?: boolean;
  misses?: Miss[];
  missCount?: number;
}

export interface Miss extends Ref {
  why: string;
}

export interface Endpoint {
  address: string;
  origin?: string;
  health?: string;
  locality?: string;
  priority?: number;
  weight?: number;
}
