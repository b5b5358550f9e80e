// Building and updating the page. Strings only ever become text nodes and
// attribute values, so no name from a proxy or a config can become markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | Leaf[][]} Content Anything absent or false is left out. */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * Makes an HTML element.
 * @param {string} selector a tag and its classes, as in "span.badge.good"
 * @param {Attributes} [attributes]
 * @param {...Content} content
 */
export function h(selector, attributes = {}, ...content) {
  return build("http://www.w3.org/1999/xhtml", selector, attributes, content);
}

/** Makes an SVG element. @type {typeof h} */
export const svg = (selector, attributes = {}, ...content) =>
  build("http://www.w3.org/2000/svg", selector, attributes, content);

/**
 * @param {string} namespace
 * @param {string} selector
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
function build(namespace, selector, attributes, content) {
  const [tag = "", ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) setAttribute(element, name, value === true ? "" : String(value));
  }
  element.append(...nodes(content));
  return element;
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {string} value
 */
function setAttribute(element, name, value) {
  // The content security policy forbids the attribute, but not the property.
  if (name === "style") /** @type {HTMLElement} */ (element).style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Content[]} content */
function nodes(content) {
  return content.flat(2).flatMap((leaf) => {
    if (leaf instanceof Node) return [leaf];
    return leaf || leaf === 0 ? [document.createTextNode(String(leaf))] : [];
  });
}

/**
 * Makes an element hold the given content, touching only what differs, so that
 * focus, selected text and scrolling survive a refresh. Elements with an id are
 * matched by it, and the rest in order.
 * @param {Element} parent
 * @param {...Content} content
 */
export function patch(parent, ...content) {
  const wanted = nodes(content);
  const wantedIDs = new Set(wanted.map(idOf));
  const spare = [...parent.childNodes];
  const byID = new Map(spare.map((node) => [idOf(node), node]));
  const anonymous = spare.filter((node) => !idOf(node));
  for (const node of spare) if (idOf(node) && !wantedIDs.has(idOf(node))) node.remove();

  const result = wanted.map((node) => {
    const old = idOf(node) ? byID.get(idOf(node)) : anonymous.shift();
    if (old?.nodeName === node.nodeName) return update(old, node);
    old?.remove();
    return node;
  });
  for (const node of anonymous) node.remove();

  let next = parent.firstChild;
  for (const node of result) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Node} old
 * @param {Node} wanted
 */
function update(old, wanted) {
  if (old.isEqualNode(wanted)) return old;
  if (!(old instanceof Element && wanted instanceof Element)) {
    old.nodeValue = wanted.nodeValue;
    return old;
  }
  // The menu of a select must not shift while it is open, and whether details are open is the viewer's choice.
  if (old instanceof HTMLSelectElement && old === document.activeElement) return old;
  if (old instanceof HTMLDetailsElement) wanted.toggleAttribute("open", old.open);
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  patch(old, [...wanted.childNodes]);
  return old;
}

/** @param {Node} node */
function idOf(node) {
  return node instanceof Element ? node.id : "";
}

/**
 * Finds an element that index.html is known to have.
 * @param {string} id
 */
export function byID(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}
