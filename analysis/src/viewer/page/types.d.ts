/** The description of an index, which `description.rs` writes. Times are in nanoseconds, and an index of -1 is none. */
interface Description {
  archive: string;
  events: number;
  span: Span;
  focus: Span | null;
  findings: { text: string; place: { start_seconds: number; end_seconds: number; location: number | null } }[];
  warnings: string[];
  efficiency: Record<'parallel' | 'load_balance' | 'communication' | 'serialisation' | 'transfer', number> | null;
  waits: [string, number][];
  waitKinds: string[];
  /** Some sample outside MPI finds its thread waiting for another. */
  hasBlocked: boolean;
  tasks: Record<'count' | 'idle' | 'span' | 'area' | 'chain', number> | null;
  regions: (Code & { kind: string })[];
  paths: Record<'parents' | 'regions' | 'sites' | 'times', number[]>;
  functions: (Code & { isRuntime: boolean })[];
  stacks: Record<'parents' | 'functions' | 'responsible' | 'lines' | 'times', number[]>;
  lines: string[];
  strings: Record<number, string>;
  counters: { name: string; unit: string }[];
  processes: { name: string; node: string; isRank: boolean }[];
  locations: { name: string; process: number; isStream: boolean; depth: number; tracks: Roots; counters: Roots }[];
  tracks: Roots;
}

/** A region or a sampled function. */
interface Code {
  name: string;
  fullName: string | null;
  source: string | null;
}

type Span = [start: number, end: number];
type Colour = [red: number, green: number, blue: number];
type Roots = Record<string, Link | undefined>;

/** As in `track.rs`. A leaf has no totals. */
type Link = [start: number, end: number, least: number, offset: number, length: number, totalsLength: number];

/** The columns of a block. In a leaf, the first two are the records' starts and ends. */
type Block = Float64Array[];

/** A block, and the part of its time for which it stands. */
interface Piece {
  link: Link;
  block: Block;
  span: Span;
}

/** A record of a track, and the way to it from the root. */
interface Position {
  above: { children: Link[]; nth: number }[];
  leaf: Block;
  nth: number;
}

/** A thread at one time. `lane` is a depth of nesting, or one of `INNERMOST` and `SAMPLES`. */
interface Spot {
  location: number;
  time: number;
  lane: number;
}

/** All that the URL holds. */
interface View {
  time: Span;
  /** The share of all rows' height that lies above the window, and the share that lies in it. */
  rows: [top: number, share: number];
  selection: Span | null;
  ranks: string;
  spot: Spot | null;
  search: string;
  /** `p` and a process, or `h` and the first process of a host. */
  folded: string[];
  /** The overlays and panels that are switched from their default. */
  toggled: string[];
}

/** A location on the screen, in pixels. A row without lanes shows only the innermost region. */
interface Row {
  location: number;
  top: number;
  height: number;
  lanes: number;
  laneHeight: number;
  fold: string | null;
}

/** Where things are on the timeline's canvas. */
interface Frame {
  left: number;
  top: number;
  width: number;
  height: number;
  time: Span;
  /** By location, with those outside the window too. */
  rows: Map<number, Row>;
  visible: Row[];
  /** While it is drawn: the blocks of the visible calls, by location. */
  calls?: Map<number, Piece[]>;
}

/** What the tooltip and the details say about one thing. */
interface Facts {
  title: string;
  colour?: Colour;
  rows: [name: string, value: string, target?: Target][];
}

/** A place that a link leads to. */
interface Target {
  span: Span;
  location: number | null;
  spot?: Spot;
}
