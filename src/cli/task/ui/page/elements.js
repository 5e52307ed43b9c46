// A task's elements, the latest first. The watcher searches them and cuts them into pages.

import { bringBackButton, retryButton, skipButton } from "./actions.js";
import { read } from "./api.js";
import { button, make, showItems, table } from "./dom.js";
import { badge, time } from "./words.js";

const PAGE_SIZE = 50;
const STATES = [
  "failed",
  "awaiting_approval",
  "rejected",
  "running",
  "waiting",
  "done",
  "skipped",
  "destroying",
  "destroyed",
  "forgotten",
];

/**
 * @param {string} task
 * @returns {View}
 */
export function elementsView(task) {
  let offset = 0;
  let matches = 0;
  let latestRequest = 0;
  const search = make("input", {
    type: "search",
    id: "search",
    placeholder: "Search keys (press /)",
    "aria-label": "Search keys",
  });
  const stateOptions = STATES.map((name) => make("option", { value: name }));
  const state = make(
    "select",
    { "aria-label": "State" },
    make("option", { value: "" }, "every state"),
    ...stateOptions,
  );
  const range = make("span", { class: "muted range", role: "status" });
  const previous = button("Previous", () => goTo(offset - PAGE_SIZE));
  const next = button("Next", () => goTo(offset + PAGE_SIZE));
  const rows = make("tbody");
  search.addEventListener("input", () => goTo(0));
  state.addEventListener("change", () => goTo(0));

  /** @param {number} newOffset */
  function goTo(newOffset) {
    if (newOffset === 0 || (newOffset > 0 && newOffset < matches)) {
      offset = newOffset;
      // If the watcher is away, the page's next update says so.
      refresh().catch(() => {});
    }
  }

  async function refresh() {
    const request = ++latestRequest;
    const query = {
      search: search.value.trim(),
      latest_first: "true",
      offset: String(offset),
      limit: String(PAGE_SIZE),
    };
    /** @type {ElementPage} */
    const page = await read(["tasks", task, "elements"], state.value ? { ...query, state: state.value } : query);
    if (request !== latestRequest) {
      return;
    }
    matches = page.matches;
    if (offset > 0 && offset >= matches) {
      return goTo(0);
    }
    for (const option of stateOptions) {
      option.label = `${option.value.replaceAll("_", " ")} (${page.states[option.value] ?? 0})`;
    }
    previous.ariaDisabled = String(offset === 0);
    next.ariaDisabled = String(offset + PAGE_SIZE >= matches);
    const text = describeRange(page, offset);
    if (range.textContent !== text) {
      range.textContent = text;
    }
    showItems(
      rows,
      page.elements.map((element) => ({ key: element.key, data: element, build: () => row(task, element) })),
    );
  }

  const controls = make(
    "div",
    { class: "controls" },
    search,
    state,
    range,
    make("div", { class: "buttons" }, previous, next),
  );
  return {
    node: make("div", { class: "elements" }, controls, table(["Key", "State", "Event", "Actions"], rows)),
    refresh,
  };
}

/**
 * @param {ElementPage} page
 * @param {number} offset
 */
function describeRange(page, offset) {
  if (Object.keys(page.states).length === 0) {
    return "No elements. A task has one for each event if its condition sets event.";
  }
  return page.matches === 0 ? "None matches." : `${offset + 1} to ${offset + page.elements.length} of ${page.matches}`;
}

/**
 * @param {string} task
 * @param {TaskElement} element
 */
function row(task, element) {
  const buttons = [];
  if (["failed", "rejected"].includes(element.state)) {
    buttons.push(retryButton(task, element.key));
  }
  if (["skipped", "destroying", "destroyed"].includes(element.state)) {
    buttons.push(bringBackButton(task, element.key));
  }
  if (["failed", "rejected", "waiting", "awaiting_approval"].includes(element.state)) {
    buttons.push(skipButton(task, element.key, element.in_shared_state));
  }
  return make(
    "tr",
    {},
    make(
      "th",
      { scope: "row" },
      make("code", {}, element.key),
      element.reason ? make("small", {}, element.reason) : null,
    ),
    make("td", {}, badge(element.state)),
    make("td", { class: "muted" }, element.time === null ? "" : time(element.time)),
    make("td", {}, make("div", { class: "buttons" }, ...buttons)),
  );
}
