// One task: what needs a person, and below it the timeline or the elements.

import { read } from "./api.js";
import { attentionCards } from "./attention.js";
import { make, showItems } from "./dom.js";
import { elementsView } from "./elements.js";
import { timelineView } from "./timeline.js";
import { badge, taskLink } from "./words.js";

/**
 * @param {string} name
 * @param {boolean} showsElements
 * @returns {View}
 */
export function taskView(name, showsElements) {
  /** @type {TaskStatus | null} */
  let status = null;
  const badges = make("div", { class: "buttons" });
  const leader = make("p", { class: "muted" });
  const cards = make("div", { class: "cards" });
  const details = showsElements ? elementsView(name) : timelineView(name, () => status);
  const tabs = make(
    "nav",
    { class: "tabs", "aria-label": "Details" },
    make("a", { href: taskLink(name), "aria-current": String(!showsElements) }, "Timeline"),
    make("a", { href: taskLink(name, "elements"), "aria-current": String(showsElements) }, "Elements"),
  );

  async function refresh() {
    /** @type {Record<string, TaskStatus>} */
    const statuses = await read(["status", "tasks", name]);
    const task = statuses[name];
    status = task;
    const words = [...new Set([task.task_phase, task.status])];
    showItems(
      badges,
      words.map((word) => ({ key: word, data: null, build: () => badge(word) })),
    );
    const destroying = task.is_destroying_all ? " It is destroying all that it has made." : "";
    leader.textContent = (task.leader ? `Led by ${task.leader}.` : "No watcher leads it.") + destroying;
    showItems(cards, attentionCards(task));
    document.title = `${name} · Sluice`;
    await details.refresh();
  }

  const path = make("nav", { "aria-label": "Path" }, make("a", { href: "#/" }, "Tasks"));
  const title = make("div", { class: "title" }, make("h1", {}, name), badges);
  return { node: make("div", {}, path, title, leader, cards, tabs, details.node), refresh };
}
