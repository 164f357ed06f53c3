// Describes elements as plain values, and changes the document only where those have changed, so
// focus, selection and pictures outlast a refresh. A string only ever becomes a text node.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>} Attributes */
/** @typedef {{ tag: string, attributes: Attributes, children: Shape[] }} Tag */
/** @typedef {Tag | string} Shape */
/** @typedef {Shape | false | null | undefined | Contents} Content */
/** @typedef {Content[]} Contents */

const SVG = "http://www.w3.org/2000/svg";
/** Control characters, and those that would reorder the text around them. */
const HIDDEN = /[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu;

/** @type {WeakMap<Node, Shape>} */
const drawn = new WeakMap();

/**
 * An element. `name` is a tag with its classes, such as `p.note.small`. One with another `key`
 * than the last in its place is made afresh.
 * @param {string} name
 * @param {Attributes} attributes
 * @param {Contents} contents
 * @returns {Tag}
 */
export function h(name, attributes = {}, ...contents) {
  const [tag, ...classes] = name.split(".");
  const all = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: all || null }, children: contents.flatMap(shapes) };
}

/**
 * Makes `parent` hold `content`.
 * @param {Element} parent
 * @param {Content} content
 */
export function draw(parent, content) {
  const wanted = shapes(content);
  wanted.forEach((shape, index) => {
    const old = parent.childNodes.item(index);
    const node = old && isAlike(drawn.get(old), shape) ? old : create(parent, shape);
    update(node, shape);
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * What is left out keeps its place as empty text, so that its siblings keep theirs.
 * @param {Content} content
 * @returns {Shape[]}
 */
function shapes(content) {
  return Array.isArray(content) ? content.flatMap(shapes) : [content || ""];
}

/** @type {(old: Shape | undefined, shape: Shape) => boolean} */
function isAlike(old, shape) {
  if (typeof old !== "object" || typeof shape !== "object") return typeof old === typeof shape;
  return old.tag === shape.tag && old.attributes.key === shape.attributes.key;
}

/** @type {(parent: Element, shape: Shape) => Element | Text} */
function create(parent, shape) {
  if (typeof shape === "string") return new Text();
  const isDrawing = shape.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, shape.tag) : document.createElement(shape.tag);
}

/** @type {(node: Node, shape: Shape) => void} */
function update(node, shape) {
  const old = drawn.get(node);
  drawn.set(node, shape);
  if (node instanceof Text && typeof shape === "string" && shape !== old) {
    const text = shape.replace(HIDDEN, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);
    if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
    else node.data = text;
  } else if (node instanceof Element && typeof shape === "object") {
    const before = typeof old === "object" ? old.attributes : {};
    for (const name of Object.keys({ ...before, ...shape.attributes })) {
      const value = shape.attributes[name];
      if (value === before[name] || name === "key") continue;
      if (name.startsWith("on")) Object.assign(node, { [name]: value });
      else if (value === false || value == null) node.removeAttribute(name);
      else node.setAttribute(name, String(value));
    }
    draw(node, shape.children);
  }
}
