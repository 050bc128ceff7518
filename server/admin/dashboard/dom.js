// Views describe the page with `h`, and `render` changes only what differs from that. So a refresh
// leaves focus, scrolling and selected text alone. No string is ever parsed as markup.

const SVG = "http://www.w3.org/2000/svg";
const descriptions = new WeakMap(); // what each element was last made to match

/**
 * Describes an element. `selector` is a tag and its classes, as in "td.number". Among `properties`,
 * `key` identifies it among its siblings, `style` is an object, and `onclick` and its like are
 * functions; the rest are attributes. Children may be text, descriptions, lists, null or false.
 */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key = selector, style = {}, ...attributes } = properties;
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return { tag, key, style, attributes, children: flatten(children) };
}

/** Makes the children of `parent` match. */
export function render(parent, ...children) {
  updateChildren(parent, flatten(children));
}

/** Asks for the page to be described again, by a view whose own state has changed. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}

function flatten(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (typeof child === "object" ? child : { text: String(child) }));
}

function updateChildren(parent, children) {
  const unclaimed = new Map(); // by key, under which text nodes have none
  for (const node of parent.childNodes) {
    const key = descriptions.get(node)?.key;
    if (!unclaimed.has(key)) unclaimed.set(key, []);
    unclaimed.get(key).push(node);
  }
  const nodes = children.map((child) => unclaimed.get(child.key)?.shift() ?? create(parent, child));
  for (const node of [...unclaimed.values()].flat()) node.remove();

  let next = parent.firstChild;
  nodes.forEach((node, i) => {
    // Moving a node would take the focus from it, so its siblings move around it instead.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, children[i]);
  });
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const drawn = tag === "svg" || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, description) {
  if (!description.tag) {
    if (node.data !== description.text) node.data = description.text;
    return;
  }
  const before = descriptions.get(node) ?? { attributes: {}, style: {} };
  if (before === description) return;
  for (const [name, value] of changes(before.attributes, description.attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  // The content security policy forbids the attribute `style`, but not this.
  for (const [name, value] of changes(before.style, description.style)) {
    node.style.setProperty(name, value);
  }
  descriptions.set(node, description);
  updateChildren(node, description.children);
}

function changes(before, after) {
  return Object.keys({ ...before, ...after })
    .filter((name) => before[name] !== after[name])
    .map((name) => [name, after[name] ?? null]);
}
