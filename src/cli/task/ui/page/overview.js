// All tasks at a glance, with those that need a person first.

import { read } from "./api.js";
import { make, showItems, table } from "./dom.js";
import { badge, countOf, taskLink, time, toneOf } from "./words.js";

/**
 * What a person should look at, the most urgent first.
 * @param {TaskStatus} task
 */
function needs(task) {
  const drifted = task.drift.reduce((sum, drift) => sum + drift.resource_count, 0);
  /** @type {[boolean, string][]} */
  const candidates = [
    [task.problem !== null, "Blocked"],
    [task.needs_resume, "Needs to be resumed"],
    [task.failed.length > 0, countOf(task.failed.length, "failure")],
    [task.failed.length === 0 && !task.needs_resume && toneOf(task.status) === "bad", "Its last run has failed"],
    [task.awaiting_approval.length > 0, `${countOf(task.awaiting_approval.length, "plan")} to approve`],
    [task.holding.length > 0, countOf(task.holding.length, "hold")],
    [drifted > 0, countOf(drifted, "drifted resource")],
    [task.drift.some((drift) => drift.error !== null), "A check for drift has failed"],
    [task.rejected.length > 0, countOf(task.rejected.length, "rejected plan")],
  ];
  const rank = candidates.findIndex(([applies]) => applies);
  return { rank, text: candidates.flatMap(([applies, text]) => (applies ? [text] : [])).join(" · ") };
}

/** @returns {View} */
export function overviewView() {
  const summary = make("p", { class: "muted" });
  const urgentRows = make("tbody");
  const otherRows = make("tbody");
  const urgent = make(
    "section",
    { hidden: "" },
    make("h2", {}, "Needs a person"),
    table(["Task", "Why", "Phase", "Status", "Last run"], urgentRows),
  );
  const others = make(
    "section",
    { hidden: "" },
    make("h2", {}, "Needs nobody"),
    table(["Task", "Leader", "Phase", "Status", "Last run"], otherRows),
  );

  async function refresh() {
    /** @type {Record<string, TaskStatus>} */
    const statuses = await read(["status", "tasks"], { include: "events" });
    const tasks = Object.values(statuses).map((task) => ({ task, ...needs(task) }));
    const urgentTasks = tasks.filter(({ rank }) => rank >= 0).sort((a, b) => a.rank - b.rank);
    const otherTasks = tasks.filter(({ rank }) => rank < 0);
    showItems(
      urgentRows,
      urgentTasks.map(({ task, text }) => row(task, text)),
    );
    showItems(
      otherRows,
      otherTasks.map(({ task }) => row(task, task.leader ?? "none")),
    );
    urgent.hidden = urgentTasks.length === 0;
    others.hidden = otherTasks.length === 0;
    summary.textContent =
      tasks.length === 0
        ? "This watcher has no task."
        : `${countOf(tasks.length, "task")}, ${urgentTasks.length} to look at.`;
    document.title = urgentTasks.length > 0 ? `(${urgentTasks.length}) Sluice` : "Sluice";
  }
  return { node: make("div", { class: "overview" }, make("h1", {}, "Tasks"), summary, urgent, others), refresh };
}

/**
 * @param {TaskStatus} task
 * @param {string} remark
 * @returns {Item}
 */
function row(task, remark) {
  const lastRun = task.events?.[0]?.end_time;
  const build = () =>
    make(
      "tr",
      {},
      make("th", { scope: "row" }, make("a", { href: taskLink(task.task_name) }, task.task_name)),
      make("td", {}, remark),
      make("td", {}, badge(task.task_phase)),
      make("td", {}, badge(task.status)),
      make("td", { class: "muted" }, lastRun ? time(lastRun) : "never"),
    );
  return { key: task.task_name, data: [remark, task.task_phase, task.status, lastRun], build };
}
