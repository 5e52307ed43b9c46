// The buttons that give a command. Each asks first, unless it is harmless.

import { messageOf, operate } from "./api.js";
import { button, make } from "./dom.js";

const NOTICE_MILLISECONDS = 8000;
let noticeTimer = 0;

/**
 * @param {string} task
 * @param {Plan} plan
 */
export function approveButton(task, plan) {
  const question = `Apply exactly this plan of ${plan.element ?? task}?`;
  const body = { element: plan.element, plan: plan.plan };
  return button("Approve", () => give(task, "Approve", body, question), { class: "primary" });
}

/**
 * @param {string} task
 * @param {Plan} plan
 */
export function rejectButton(task, plan) {
  const question = `Reject this plan of ${plan.element ?? task}? The task asks again when its plan is another.`;
  return button("Reject", () => give(task, "Reject", { element: plan.element, plan: plan.plan }, question));
}

/**
 * @param {string} task
 * @param {string | null} element
 */
export function retryButton(task, element) {
  return button("Retry", () => give(task, "Retry", { element }, null), { "aria-label": `Retry ${element ?? task}` });
}

/**
 * @param {string} task
 * @param {string} element
 */
export function bringBackButton(task, element) {
  const question = `Run ${element} again? It was skipped or destroyed on purpose.`;
  return button("Retry", () => give(task, "Retry", { element }, question), { "aria-label": `Retry ${element}` });
}

/**
 * @param {string} task
 * @param {string} element
 * @param {boolean} isInSharedState
 */
export function skipButton(task, element, isInSharedState) {
  const loss = isInSharedState ? " That destroys whatever a failed apply has made for it." : "";
  const question = `Skip ${element}?${loss} Tasks that wait for it go on as if it had succeeded.`;
  return button("Skip", () => give(task, "Skip", { element }, question), { "aria-label": `Skip ${element}` });
}

/** @param {string} task */
export function resumeButton(task) {
  const question =
    `Resume ${task}? After a restore of Consul, this puts back the states and the journal that this watcher had, and ` +
    "an instance that is not registered by now counts as gone. Otherwise it clears what is uncertain.";
  return button("Resume", () => give(task, "Resume", {}, question), { class: "primary" });
}

/**
 * @param {string} task
 * @param {string} verb The name of the command, as a button has it.
 * @param {{element?: string | null, plan?: string | null}} body
 * @param {string | null} question
 */
async function give(task, verb, body, question) {
  if (question && !(await confirm(question, verb))) {
    return;
  }
  try {
    const answer = await operate(task, verb.toLowerCase(), body);
    showNotice(`${verb}: ${answer.message ?? "done"}.`, "good");
  } catch (error) {
    showNotice(`${verb}: ${messageOf(error)}`, "bad");
  }
  window.dispatchEvent(new Event("command"));
}

/**
 * Cancel comes first and has the focus, so that Enter twice in a row does nothing.
 * @param {string} question
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
function confirm(question, verb) {
  const dialog = make("dialog", { "aria-labelledby": "question" });
  const cancel = button("Cancel", () => dialog.close());
  const agree = button(verb, () => dialog.close("yes"), { class: "primary" });
  dialog.append(make("p", { id: "question" }, question), make("div", { class: "buttons" }, cancel, agree));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/**
 * @param {string} text
 * @param {string} tone
 */
function showNotice(text, tone) {
  const notice = /** @type {HTMLElement} */ (document.querySelector("#notice"));
  notice.className = tone;
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MILLISECONDS);
}
