// A card for each thing in one task that needs a person.

import { approveButton, rejectButton, resumeButton, retryButton, skipButton } from "./actions.js";
import { messageOf, read } from "./api.js";
import { make } from "./dom.js";
import { planDiff } from "./plan.js";
import { changeCounts, taskLink, time } from "./words.js";

/** Of each kind. The list of elements has the others. */
const MAX_CARDS = 5;

/**
 * @param {TaskStatus} task
 * @returns {Item[]}
 */
export function attentionCards(task) {
  const name = task.task_name;
  const hasOnePlan = task.awaiting_approval.length === 1;
  const reasonsToResume = [
    ...task.uncertain.map(({ message }) => message),
    ...task.holding.map((hold) => `Holding ${hold}`),
  ];
  return [
    ...cards("blocked", task.problem ? [task.problem] : [], (problem) =>
      card("bad", "Blocked", [make("p", {}, problem)], []),
    ),
    ...cards("resume", task.needs_resume ? [reasonsToResume] : [], (reasons) =>
      card(
        "bad",
        "Needs to be resumed",
        reasons.map((reason) => make("p", {}, `${reason}.`)),
        [resumeButton(name)],
      ),
    ),
    ...cards(
      "failures",
      task.failed.map(({ element, reason }) => ({ element, reason })),
      (failure) => failureCard(name, failure),
    ),
    ...cards("plans", task.awaiting_approval, (plan) => planCard(name, plan, hasOnePlan)),
    ...cards("holds", task.needs_resume ? [] : task.holding, (hold) =>
      card("waiting", "Holding", [make("p", {}, `The task holds ${hold}.`)], []),
    ),
    ...cards("drifted states", task.drift, (drift) => driftCard(name, drift)),
    ...cards("rejected plans", task.rejected, (plan) => rejectedCard(name, plan)),
  ];
}

/**
 * @template Thing
 * @param {string} kind
 * @param {Thing[]} things
 * @param {(thing: Thing) => HTMLElement} build
 * @returns {Item[]}
 */
function cards(kind, things, build) {
  const items = things
    .slice(0, MAX_CARDS)
    .map((thing) => ({ key: kind + JSON.stringify(thing), data: null, build: () => build(thing) }));
  const leftOut = things.length - items.length;
  const remark = {
    key: kind,
    data: leftOut,
    build: () => make("p", { class: "muted" }, `More ${kind}: ${leftOut}. See the elements below.`),
  };
  return leftOut > 0 ? [...items, remark] : items;
}

/**
 * @param {string} tone
 * @param {string} title
 * @param {(HTMLElement | null)[]} content
 * @param {HTMLElement[]} buttons
 */
function card(tone, title, content, buttons) {
  const top = make("div", { class: "card-top" }, make("h3", {}, title), make("div", { class: "buttons" }, ...buttons));
  return make("article", { class: `card ${tone}` }, top, ...content);
}

/**
 * @param {string} title
 * @param {string | null} element
 */
function titleFor(title, element) {
  return element === null ? title : `${title}: ${element}`;
}

/**
 * @param {string} task
 * @param {{element: string | null, reason: string}} failure
 */
function failureCard(task, { element, reason }) {
  const isInSharedState = false;
  const buttons = [
    retryButton(task, element),
    ...(element === null ? [] : [skipButton(task, element, isInSharedState)]),
  ];
  const content = [
    make("pre", { class: "wrapped" }, reason),
    make("p", { class: "muted" }, "It is tried again by itself."),
  ];
  return card("bad", titleFor("Failed", element), content, buttons);
}

/**
 * Departures that need no run have no plan. The command that approves them would approve all plans too, so they get a
 * button only if nothing else waits.
 * @param {string} task
 * @param {Plan} plan
 * @param {boolean} isOnlyPlan
 */
function planCard(task, plan, isOnlyPlan) {
  const why = make(
    "p",
    {},
    `It waits because ${plan.reason}.`,
    ...(plan.since ? [" Since ", time(plan.since), "."] : []),
  );
  if (plan.run === null) {
    return card("waiting", "Departures await approval", [why], isOnlyPlan ? [approveButton(task, plan)] : []);
  }
  const buttons = [rejectButton(task, plan), approveButton(task, plan)];
  return card("waiting", titleFor("A plan awaits approval", plan.element), [why, planOfRun(task, plan.run)], buttons);
}

/**
 * @param {string} task
 * @param {string} runId
 */
function planOfRun(task, runId) {
  const node = make("div", {}, make("p", { class: "muted" }, "Loading the plan…"));
  /** @type {Promise<RunWithLog>} */
  const answer = read(["tasks", task, "runs", runId]);
  answer.then(
    ({ run, log }) =>
      node.replaceChildren(
        make("p", {}, make("strong", {}, changeCounts(run))),
        log === null ? changeList(run) : planDiff(log),
      ),
    (error) => node.replaceChildren(make("p", {}, `The plan cannot be shown: ${messageOf(error)}`)),
  );
  return node;
}

/**
 * What is known of a run whose log is on another machine.
 * @param {Run} run
 */
export function changeList(run) {
  const lines = Object.entries(run.changes).flatMap(([kind, addresses]) =>
    addresses.map((address) => `${kind} ${address}`),
  );
  const where = make(
    "p",
    { class: "muted" },
    `The text is only on the watcher “${run.watcher}”. Run task ui there to read it.`,
  );
  return make("div", {}, lines.length > 0 ? make("pre", {}, lines.join("\n")) : null, where);
}

/**
 * @param {string} task
 * @param {Drift} drift
 */
function driftCard(task, drift) {
  if (drift.error !== null) {
    return card(
      "waiting",
      titleFor("A check for drift has failed", drift.element),
      [make("pre", { class: "wrapped" }, drift.error)],
      [],
    );
  }
  const planLink = make("a", { href: taskLink(task, "runs", drift.run ?? "") }, "See the plan that undoes it.");
  return card(
    "waiting",
    titleFor("Changed outside Terraform", drift.element),
    [
      make("pre", { class: "wrapped" }, drift.resources.join("\n")),
      drift.not_corrected_because
        ? make("p", {}, `It is not corrected, because ${drift.not_corrected_because}.`)
        : null,
      make("p", {}, "Found at ", time(drift.since), ". ", planLink),
    ],
    [],
  );
}

/**
 * @param {string} task
 * @param {Plan} plan
 */
function rejectedCard(task, plan) {
  const planLink = make("a", { href: taskLink(task, "runs", plan.run ?? "") }, "This plan");
  const content = [make("p", {}, planLink, " is not applied. Retry makes it again, and asks anew.")];
  return card("plain", titleFor("Rejected", plan.element), content, [retryButton(task, plan.element)]);
}
