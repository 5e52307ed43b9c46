// One run, with its log or its plan.

import { read } from "./api.js";
import { changeList } from "./attention.js";
import { make } from "./dom.js";
import { planDiff } from "./plan.js";
import { causeList } from "./timeline.js";
import { badge, changeCounts, duration, taskLink, time } from "./words.js";

/**
 * @param {string} task
 * @param {string} runId
 * @returns {View}
 */
export function runView(task, runId) {
  const path = make(
    "nav",
    { "aria-label": "Path" },
    make("a", { href: "#/" }, "Tasks"),
    " / ",
    make("a", { href: taskLink(task) }, task),
  );
  const content = make("div");

  // A run that has ended never changes.
  async function refresh() {
    if (content.childElementCount > 0) {
      return;
    }
    /** @type {RunWithLog} */
    const { run, log } = await read(["tasks", task, "runs", runId]);
    const onWatcher = run.watcher ? ` on ${run.watcher}` : "";
    content.replaceChildren(
      make("div", { class: "title" }, make("h1", {}, `Run ${run.id.slice(0, 8)}`), badge(run.verdict)),
      make(
        "p",
        { class: "muted" },
        time(run.start_time),
        ` · ${duration(run.duration_seconds)}${onWatcher} · ${changeCounts(run)}`,
      ),
      make("h2", {}, "Why it ran"),
      causeList(run.causes, run.causes.length),
      ...(run.error ? [make("h2", {}, "Error"), make("pre", { class: "wrapped" }, run.error)] : []),
      make("h2", {}, run.verdict === "planned" ? "Plan" : "Log"),
      logOf(run, log),
    );
  }
  return { node: make("div", {}, path, content), refresh };
}

/**
 * @param {Run} run
 * @param {string | null} log
 */
function logOf(run, log) {
  if (log === null) {
    return changeList(run);
  }
  return run.verdict === "planned"
    ? planDiff(log)
    : make("pre", { class: "wrapped" }, log || "Terraform printed nothing.");
}
