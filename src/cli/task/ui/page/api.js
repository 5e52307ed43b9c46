// Speaks to `task ui`, which speaks to the watcher.

const SESSION_KEY = "sluice-session";

/** Exchanges the token in the link, if there is one, for a session. */
export async function openSession() {
  const token = location.hash.match(/^#token=(\w+)$/)?.[1];
  if (!token) {
    return;
  }
  history.replaceState(null, "", "#/");
  const response = await fetch("session", { method: "POST", body: token });
  if (response.ok) {
    localStorage.setItem(SESSION_KEY, await response.text());
  }
}

/**
 * @template Answer
 * @param {string[]} path
 * @param {Record<string, string>} query
 * @returns {Promise<Answer>}
 */
export function read(path, query = {}) {
  return send(`${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`, {});
}

/**
 * @param {string} task
 * @param {string} operation
 * @param {{element?: string | null, plan?: string | null}} body
 * @returns {Promise<{message?: string}>}
 */
export function operate(task, operation, body) {
  return send(`tasks/${encodeURIComponent(task)}/${operation}`, { method: "POST", body: JSON.stringify(body) });
}

/**
 * The error's message is for the user.
 * @param {string} path
 * @param {RequestInit} options
 */
async function send(path, options) {
  const headers = { authorization: `Bearer ${localStorage.getItem(SESSION_KEY)}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The command `task ui` has ended. Run it again for a new link.");
  });
  if (response.status === 401) {
    throw new Error("This link was used already, or is that of an earlier start. Run `task ui` again for a new one.");
  }
  const answer = await response.json().catch(() => null);
  if (!response.ok) {
    throw new Error(answer?.error?.message ?? `The watcher answered ${response.status}.`);
  }
  return answer;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
