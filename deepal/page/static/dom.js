// Building elements. Strings only ever become text nodes, so no name is read as markup.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const button = (text, onclick, className = "") => el("button", { onclick, className }, text);

/** A name's nodes, which may wrap between its words also where they are joined, as in SeaLake. */
export const wrappable = (text) =>
  text.split(/(?<=[_/.])|(?<=\p{Ll})(?=\p{Lu})/u).flatMap((word) => [word, el("wbr")]);

export const percent = (share) => `${Math.round(100 * share)}%`;

export const plural = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;

const drawn = new WeakMap();

/** Rebuild `node` only if `inputs` changed, so that polling disturbs no click and no typing.
 *  Returns whether it did. */
export function redraw(node, inputs, build) {
  const signature = JSON.stringify(inputs);
  if (drawn.get(node) === signature) return false;
  drawn.set(node, signature);
  node.replaceChildren(...[build()].flat().filter(Boolean));
  return true;
}
