// The class buttons: their keys, pictures and counts, the likeliest few, and the search.

import { imageUrl } from "./api.js";
import { $, el, percent, redraw, wrappable } from "./dom.js";
import { matching, resembling } from "./match.js";

const MOST_SHOWN = 100;
/** Up to this many classes are all in view, and need no list of the likeliest. */
const FEW = 6;
const EXAMPLE_SIDE = 96;

/** With more classes than keys, every letter starts the search, and a command takes Alt. */
export const lettersSearch = ({ classes, none }) =>
  classes.some(({ name, key }) => key === null && name !== none);

/** What is typed in the search, and the row that Enter takes. Only a true match starts marked. */
export class ClassSearch {
  #moved = null;

  get text() {
    return $("search").value.trim();
  }

  /** Classes, and last {name, isNew} if the text could become one. */
  rows(classes) {
    const { text } = this;
    const found = matching(classes, text);
    const isNew = !classes.some(({ name }) => name.toLowerCase() === text.toLowerCase());
    const offered = (found.length ? found : resembling(classes, text)).slice(0, MOST_SHOWN);
    return [...offered, ...(isNew ? [{ name: text, isNew }] : [])];
  }

  marked(classes) {
    return this.#moved ?? (matching(classes, this.text).length ? 0 : -1);
  }

  /** The arrows reach a new class only if no class is offered, so that no slip adds one. */
  move(classes, stride) {
    const last = this.rows(classes).filter(({ isNew }) => !isNew).length - 1;
    this.#moved = Math.max(0, Math.min(this.marked(classes) + stride, last));
  }

  restart() {
    this.#moved = null;
  }
}

let listedFor = null;

/** likely: [name, chance] pairs. marked: the classes that Enter would give, to the `subject`. */
export function drawClasses({ classes }, search, { likely, marked, subject }, actions) {
  const row = (each, note = String(each.count)) => classButton(each, note, actions);
  const source = imageUrl(0, 0);
  const best = search.text || classes.length <= FEW ? [] : likely;

  redraw($("likely"), [best, classes, source], () =>
    best.flatMap(([name, chance]) =>
      classes.filter((each) => each.name === name).map((each) => row(each, percent(chance))),
    ),
  );
  redraw($("classes"), [classes, search.text, source], () => {
    if (search.text) {
      return search.rows(classes).map((each) => (each.isNew ? addButton(each, actions) : row(each)));
    }
    const more = classes.length - MOST_SHOWN;
    return [
      ...classes.slice(0, MOST_SHOWN).map((each) => row(each)),
      more > 0 && el("p", { className: "note" }, `Search to find the other ${more}.`),
    ];
  });

  if (subject !== null && subject !== listedFor) $("classes").parentNode.scrollTop = 0;
  listedFor = subject;

  const cursor = search.text ? search.marked(classes) : null;
  for (const list of [$("likely"), $("classes")]) {
    [...list.querySelectorAll("button")].forEach((node, at) => {
      node.setAttribute("aria-pressed", search.text ? at === cursor : marked.includes(node.title));
    });
  }
  if (cursor !== null) $("classes").children[cursor]?.scrollIntoView({ block: "nearest" });
}

function classButton({ name, example, key }, note, { choose }) {
  const picture =
    example === null
      ? el("i")
      : el("img", { src: imageUrl(example, EXAMPLE_SIDE), alt: "", loading: "lazy" });
  picture.onerror = () => picture.replaceWith(el("i"));
  return el(
    "button",
    { className: "class", title: name, onclick: (event) => choose(name, event) },
    picture,
    el("span", {}, ...wrappable(name)),
    el("small", {}, note),
    key && el("kbd", {}, key),
  );
}

const addButton = ({ name }, { add }) =>
  el(
    "button",
    { className: "add", onclick: () => add(name) },
    `Add the class “${name}” `,
    el("kbd", {}, "⇧↵"),
  );
