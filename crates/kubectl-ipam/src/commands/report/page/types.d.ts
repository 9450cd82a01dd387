// What `data.rs` gives the page. Counts that may exceed 2^53 are text, and times are seconds since 1970.

type State = "in-use" | "held" | "reserved" | "pending";

interface PlanNode {
  range: string;
  kind: "space" | "network" | "pool" | "nodes" | "excluded";
  label: string;
  /** A place in `pools`. */
  pool: number | null;
  children: PlanNode[];
  unplanned: string[];
}

/** One family of one pool. */
interface Pool {
  name: string;
  kind: string;
  family: "IPv4" | "IPv6";
  description: string | null;
  selects: string[];
  state: string;
  ranges: string[];
  usable: string[];
  blockSize: number | null;
  capacity: string;
  used: string;
  free: string;
  freeRuns: { range: string; count: string }[];
  samples: [time: number, count: number][];
  fullAt: number | null;
  forecast: string;
}

interface Present {
  title: string;
  writtenAt: number;
  version: string;
  plan: PlanNode[];
  pools: Pool[];
  /** In the order of their addresses. */
  entries: [
    address: string,
    state: State,
    owner: string | null,
    pool: number | null,
    since: number | null,
    node: string | null,
    workload: string | null,
    note: string | null,
  ][];
  nodeAddresses: [address: string, node: string][];
  quotas: { namespace: string; pool: number; used: number; quota: number }[];
  findings: { severity: string; reason: string; message: string; advice: string }[];
}

type Tenure = [
  address: string,
  state: State,
  owner: string,
  from: number,
  until: number | null,
  isExact: 0 | 1,
  by: string,
  node: string,
];

interface Past {
  notes: string[];
  /** Those that ended last come first. */
  tenures: Tenure[];
}

// What the page makes of it.

/** Both ends belong to it. IPv6 lies above all of IPv4, so one order serves both. */
interface Span {
  first: bigint;
  last: bigint;
}

interface Entry extends Span {
  address: string;
  state: State;
  owner: string;
  namespace: string;
  pool: number | null;
  since: number | null;
  node: string;
  workload: string;
  note: string;
}

type Colouring = "state" | "tenant";
