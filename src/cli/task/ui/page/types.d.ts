// The parts of the watcher's answers that the page reads.

interface Plan {
  element: string | null;
  reason: string | null;
  plan: string | null;
  run: string | null;
  since: string | null;
}

interface Failure {
  element: string | null;
  reason: string;
  retry_in_seconds: number;
}

interface Drift {
  element: string | null;
  since: string;
  resources: string[];
  resource_count: number;
  run: string | null;
  not_corrected_because: string | null;
  error: string | null;
}

interface TaskStatus {
  task_name: string;
  status: string;
  task_phase: string;
  leader: string | null;
  problem: string | null;
  running: { element: string | null; seconds: number }[];
  failed: Failure[];
  awaiting_approval: Plan[];
  rejected: Plan[];
  holding: string[];
  uncertain: { message: string }[];
  needs_resume: boolean;
  is_destroying_all: boolean;
  drift: Drift[];
  waiting_elements: number;
  events?: { end_time: string }[];
}

interface WatcherStatus {
  watcher: string;
  has_read_consul: boolean;
  reload_error: string | null;
  rejected_tasks: Record<string, string>;
}

interface Cause {
  type: string;
  key?: string;
  time?: number;
}

type ChangeKind = "added" | "changed" | "destroyed";

interface Run {
  id: string;
  verdict: string;
  start_time: string;
  end_time: string;
  duration_seconds: number;
  causes: Cause[];
  changes: Record<ChangeKind, string[]>;
  change_counts?: Record<ChangeKind, number>;
  error: string | null;
  watcher: string | null;
}

interface RunWithLog {
  run: Run;
  log: string | null;
}

interface GivenCommand {
  id: string;
  time: string;
  by: string;
  command: string;
  element: string | null;
  plans: string[];
}

interface TaskElement {
  key: string;
  state: string;
  time: number | null;
  in_shared_state: boolean;
  reason?: string;
}

interface ElementPage {
  elements: TaskElement[];
  matches: number;
  states: Record<string, number>;
}

/** A part of the page. `refresh` asks the watcher, and brings `node` up to date. */
interface View {
  node: HTMLElement;
  refresh(): Promise<void>;
}

/** One child of a list. It is built again only when `data` has changed. */
interface Item {
  key: string;
  data: unknown;
  build(): HTMLElement;
}
