// Builds the page's nodes. A string always becomes text, and never markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {...(Node | string | null)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child !== null));
  return node;
}

/**
 * @param {string} label
 * @param {() => unknown} onClick
 * @param {Record<string, string>} attributes
 */
export function button(label, onClick, attributes = {}) {
  const node = make("button", { type: "button", ...attributes }, label);
  node.addEventListener("click", onClick);
  return node;
}

/** @type {WeakMap<Element, {key: string, data: string}>} */
const shownItems = new WeakMap();

/**
 * Makes `items` the children of `parent`. A child whose data is as before is left alone, and so keeps its focus, its
 * selected text and its scroll position.
 * @param {HTMLElement} parent
 * @param {Item[]} items
 */
export function showItems(parent, items) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const oldNodes = new Map([...parent.children].map((node) => [shownItems.get(node)?.key, node]));
  const nodes = items.map((item) => {
    const data = JSON.stringify(item.data);
    const oldNode = oldNodes.get(item.key);
    const node = oldNode && shownItems.get(oldNode)?.data === data ? oldNode : item.build();
    shownItems.set(node, { key: item.key, data });
    return node;
  });

  for (const node of [...parent.children].filter((child) => !nodes.includes(child))) {
    node.remove();
  }
  nodes.forEach((node, position) => {
    if (parent.children[position] !== node) {
      parent.insertBefore(node, parent.children[position] ?? null);
    }
  });
  if (focused && !parent.contains(focused)) {
    restoreFocus(parent, focused);
  }
}

/**
 * The focus passes only to a link with the same target or a button with the same label. Approve and Reject have none,
 * because the new one is that of another plan.
 * @param {HTMLElement} parent
 * @param {Element} removed
 */
function restoreFocus(parent, removed) {
  /** @param {Element} node */
  const identityOf = (node) => node.getAttribute("href") ?? node.ariaLabel;
  const identity = identityOf(removed);
  const successor = [...parent.querySelectorAll("a, button")].find((node) => identity && identityOf(node) === identity);
  parent.tabIndex = -1;
  (successor instanceof HTMLElement ? successor : parent).focus({ preventScroll: true });
}

/**
 * @param {string[]} headings
 * @param {HTMLElement} body
 */
export function table(headings, body) {
  const cells = headings.map((heading) => make("th", { scope: "col" }, heading));
  return make("table", {}, make("thead", {}, make("tr", {}, ...cells)), body);
}
