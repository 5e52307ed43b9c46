// Shows the view that the address names, keeps it up to date, and says when the watcher is away.

import { messageOf, openSession, read } from "./api.js";
import { overviewView } from "./overview.js";
import { runView } from "./run.js";
import { taskView } from "./task.js";

const UPDATE_MILLISECONDS = 2000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const problem = /** @type {HTMLElement} */ (document.querySelector("#problem"));
const watcherName = /** @type {HTMLElement} */ (document.querySelector("#watcher"));
let view = overviewView();
let updateTimer = 0;

/** The address is `#/`, `#/tasks/NAME`, `#/tasks/NAME/elements` or `#/tasks/NAME/runs/ID`. */
function viewOfAddress() {
  const [, , task, part, runId] = location.hash.split("/");
  if (!task) {
    return overviewView();
  }
  return part === "runs" && runId ? runView(task, runId) : taskView(task, part === "elements");
}

async function showView() {
  // If `task ui` has ended, the update below says so.
  await openSession().catch(() => {});
  view = viewOfAddress();
  main.replaceChildren(view.node);
  main.focus({ preventScroll: true });
  await update();
}

async function update() {
  clearTimeout(updateTimer);
  try {
    /** @type {[WatcherStatus, unknown]} */
    const [watcher] = await Promise.all([read(["status"]), view.refresh()]);
    watcherName.textContent = watcher.watcher;
    showProblem(problemsOf(watcher).join("\n"), false);
  } catch (error) {
    showProblem(`${messageOf(error)} What is shown here may be out of date.`, true);
  }
  clearTimeout(updateTimer);
  updateTimer = setTimeout(update, UPDATE_MILLISECONDS);
}

/** @param {WatcherStatus} watcher */
function problemsOf(watcher) {
  return [
    ...(watcher.has_read_consul ? [] : ["The watcher cannot read Consul."]),
    ...(watcher.reload_error ? [`The last reload changed nothing: ${watcher.reload_error}`] : []),
    ...Object.entries(watcher.rejected_tasks).map(([task, reason]) => `${task} is not started: ${reason}`),
  ];
}

/**
 * @param {string} text
 * @param {boolean} isOutOfDate
 */
function showProblem(text, isOutOfDate) {
  // A screen reader reads it out each time that it is set.
  if (problem.textContent !== text) {
    problem.textContent = text;
  }
  problem.hidden = text === "";
  main.classList.toggle("out-of-date", isOutOfDate);
}

/** @param {KeyboardEvent} event */
function focusSearchOnSlash(event) {
  const search = /** @type {HTMLElement | null} */ (document.querySelector("#search"));
  if (event.key === "/" && search && document.activeElement !== search) {
    event.preventDefault();
    search.focus();
  }
}

window.addEventListener("hashchange", showView);
window.addEventListener("command", update);
window.addEventListener("keydown", focusSearchOnSlash);
showView();
