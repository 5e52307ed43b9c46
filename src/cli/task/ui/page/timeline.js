// A task's past, the latest first: each event with its run and that run's outcome, and each command.

import { read } from "./api.js";
import { make, showItems } from "./dom.js";
import { badge, changeCounts, countOf, duration, taskLink, time, toneOf } from "./words.js";

const MAX_CAUSES = 4;

/**
 * @param {string} task
 * @param {() => TaskStatus | null} latestStatus
 * @returns {View}
 */
export function timelineView(task, latestStatus) {
  const list = make("ol", { class: "timeline" });

  async function refresh() {
    /** @type {[{runs: Run[]}, {commands: GivenCommand[]}]} */
    const [{ runs }, { commands }] = await Promise.all([
      read(["tasks", task, "runs"]),
      read(["tasks", task, "commands"]),
    ]);
    const past = [
      ...runs.map((run) => ({ at: run.start_time, key: run.id, data: null, build: () => runEntry(task, run) })),
      ...commands.map((command) => ({
        at: command.time,
        key: command.id,
        data: null,
        build: () => commandEntry(command),
      })),
    ].sort((a, b) => b.at.localeCompare(a.at));
    const empty = { key: "empty", data: null, build: () => make("li", { class: "muted" }, "Nothing has run yet.") };
    const items = [...presentItems(latestStatus()), ...past];
    showItems(list, items.length > 0 ? items : [empty]);
  }
  return { node: list, refresh };
}

/**
 * @param {TaskStatus | null} status
 * @returns {Item[]}
 */
function presentItems(status) {
  const items = (status?.running ?? []).map(({ element, seconds }) => ({
    key: `running ${element}`,
    data: seconds,
    build: () => entry("busy", "now", element ?? "the task", `for ${duration(seconds)}`, badge("running")),
  }));
  const waiting = status?.waiting_elements ?? 0;
  const waitingItem = {
    key: "waiting",
    data: waiting,
    build: () => entry("waiting", "now", countOf(waiting, "event"), "not run yet", badge("waiting")),
  };
  return waiting > 0 ? [waitingItem, ...items] : items;
}

/**
 * @param {string} task
 * @param {Run} run
 */
function runEntry(task, run) {
  const eventTimes = run.causes.flatMap((cause) => cause.time ?? []);
  const delay = Math.max(0, Math.floor(Date.parse(run.start_time) / 1000) - Math.min(...eventTimes));
  const timing = eventTimes.length > 0 ? `began after ${duration(delay)}, took` : "took";
  const link = make("a", { href: taskLink(task, "runs", run.id) }, `run ${run.id.slice(0, 8)}`);
  const middle = make("span", {}, link, make("small", {}, `${timing} ${duration(run.duration_seconds)}`));
  const outcome = make("span", {}, badge(run.verdict), make("small", {}, changeCounts(run)));
  return entry(toneOf(run.verdict), time(run.start_time), causeList(run.causes, MAX_CAUSES), middle, outcome);
}

/**
 * @param {Cause[]} causes
 * @param {number} limit
 */
export function causeList(causes, limit) {
  const named = causes.filter((cause) => cause.type !== "more");
  const unnamed = Number(causes.find((cause) => cause.type === "more")?.key ?? 0);
  const leftOut = Math.max(0, named.length - limit) + unnamed;
  const lines = named
    .slice(0, limit)
    .map((cause) => make("span", { class: "cause" }, `${cause.type} `, make("code", {}, cause.key ?? "")));
  return make("span", {}, ...lines, leftOut > 0 ? make("small", {}, `and ${leftOut} more`) : null);
}

/** @param {GivenCommand} command */
function commandEntry(command) {
  const plans = command.plans.map((plan) => `-plan ${plan.slice(0, 8)}`);
  const typed = ["task", command.command, command.element ?? "", ...plans].join(" ");
  const text = make("span", { class: "command" }, make("code", {}, typed), ` by ${command.by}`);
  return make("li", { class: "plain" }, time(command.time), text);
}

/**
 * @param {string} tone
 * @param {HTMLElement | string} when
 * @param {...(HTMLElement | string)} steps The cause, the run and the outcome.
 */
function entry(tone, when, ...steps) {
  return make(
    "li",
    { class: tone },
    make("span", { class: "muted" }, when),
    ...steps.map((step) => make("span", { class: "step" }, step)),
  );
}
