// Building and updating elements. A string only ever becomes a text node, so it is never markup.

const SVG_TAGS = new Set(["svg", "rect", "line", "path", "text", "g", "title"]);

/** An element, as in `h("a.button", {href, onclick}, "Stop")`. Null and false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = element.handlers[name] = value;
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...nodes(children));
  return element;
}

/**
 * Give `parent` these children, keeping the nodes that it has, and so the focus and selection.
 * A child with a `data-key` is matched with the old one of that key, and the others in order.
 */
export function patch(parent, ...children) {
  const unused = Map.groupBy(parent.childNodes, keyOf);
  const pairs = nodes(children).map((node) => [unused.get(keyOf(node))?.shift(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const [old, node] of pairs) {
    // A node loses the focus if it is moved, so one that is in its place is left there.
    if (old && old === place) place = place.nextSibling;
    else parent.insertBefore(old ?? node, place);
    if (old) morph(old, node);
  }
}

const keyOf = (node) => node.dataset?.key;

function morph(old, node) {
  if (old.nodeName !== node.nodeName) return old.replaceWith(node);
  if (!(node instanceof Element)) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name in old.handlers) old[name] = null;
  Object.assign(old, node.handlers, { handlers: node.handlers });
  patch(old, [...node.childNodes]);
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter(isShown)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
