// Turns the watcher's values into what people read.

import { make } from "./dom.js";

/** @type {Record<string, string[]>} */
const WORDS_BY_TONE = {
  good: ["successful", "succeeded", "done"],
  bad: ["errored", "critical", "failed", "blocked", "backing_off"],
  waiting: ["waiting", "awaiting_approval", "planned", "holding", "rejected", "drift"],
  busy: ["running", "queued", "buffering", "starting", "destroying"],
};

/** @param {string} word A phase, a status, an element's state or a run's verdict. */
export function toneOf(word) {
  return Object.keys(WORDS_BY_TONE).find((tone) => WORDS_BY_TONE[tone].includes(word)) ?? "plain";
}

/** @param {string} word */
export function badge(word) {
  return make("span", { class: `badge ${toneOf(word)}` }, word.replaceAll("_", " "));
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function countOf(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 90) {
    return `${seconds < 10 ? Math.round(seconds * 10) / 10 : Math.round(seconds)} s`;
  }
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** @param {string | number} value A time in RFC 3339, or in Unix seconds. */
export function time(value) {
  const date = new Date(typeof value === "number" ? value * 1000 : value);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  const clock = date.toLocaleTimeString([], { hourCycle: "h23" });
  return make("time", { datetime: date.toISOString(), title: date.toISOString() }, day + clock);
}

/** @param {Run} run */
export function changeCounts(run) {
  /** @param {ChangeKind} kind */
  const count = (kind) => run.change_counts?.[kind] ?? run.changes[kind].length;
  /** @type {[ChangeKind, string][]} */
  const verbs = [
    ["added", "add"],
    ["changed", "change"],
    ["destroyed", "destroy"],
  ];
  const parts = verbs
    .filter(([kind]) => count(kind) > 0)
    .map(([kind, verb]) => (run.verdict === "planned" ? `${count(kind)} to ${verb}` : `${count(kind)} ${kind}`));
  return parts.join(", ") || "no changes";
}

/** @param {...string} path The task's name, and what to show of it. */
export function taskLink(...path) {
  return `#/tasks/${path.map(encodeURIComponent).join("/")}`;
}
