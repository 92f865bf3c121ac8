// Building elements. A string only ever becomes text or an attribute. The page's security policy refuses markup.

/**
 * Makes an element. An attribute such as onclick, whose value is a function, adds a listener.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} attributes A string is the class.
 * @param {Child[]} children Lists are flattened, and empty or false values are left out.
 */
function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) {
    if (value === undefined || value === false) continue;
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  fill(element, children);
  return element;
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  return child ? [child] : [];
}

/**
 * Replaces an element's children. With none, it empties the element.
 * @param {Element} element
 * @param {Child[]} children
 */
function fill(element, ...children) {
  element.replaceChildren(...flatten(children));
}

/**
 * Gives parent one child for each item. An item that was there before keeps its element, and so its focus.
 * @template T
 * @param {HTMLElement} parent
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => HTMLElement} make
 */
function reconcile(parent, items, keyOf, make) {
  const keys = items.map(keyOf);
  const present = /** @type {HTMLElement[]} */ ([...parent.children]);
  for (const element of present) {
    if (!keys.includes(element.dataset.key ?? "")) element.remove();
  }
  for (const [i, item] of items.entries()) {
    const element = present.find((other) => other.dataset.key === keys[i]) ?? make(item);
    element.dataset.key = keys[i];
    if (parent.children[i] !== element) parent.insertBefore(element, parent.children[i] ?? null);
  }
}
