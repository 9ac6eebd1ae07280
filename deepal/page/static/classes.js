// The class buttons: their keys, pictures and counts, the likeliest few, and the search.

import { imageUrl } from "./api.js";
import { $, el, percent, redraw } from "./dom.js";
import { matching, resembling } from "./match.js";

// Digits, then the letters that are not commands.
const KEYS = [..."1234567890qwertyiopadfjklxcvb"];
const MOST_SHOWN = 100;
/** Up to this many classes are all in view, and need no list of the likeliest. */
const FEW = 6;
const EXAMPLE_SIDE = 96;

/** Key → class, for the life of the tab, so that no change of classes moves a key under a finger. */
const given = new Map();
let known = [];

/** A class named like a key has that one, so the digit 3 is never on key 4. */
export function classKeys({ classes, none }) {
  const names = classes.map(({ name }) => name).filter((name) => name !== none);
  for (const [key, name] of given) {
    const renamed = names.length === known.length && names[known.indexOf(name)];
    if (!names.includes(name)) given.set(key, renamed && !known.includes(renamed) ? renamed : null);
  }
  known = names;
  const keyless = () => names.filter((name) => ![...given.values()].includes(name));
  for (const name of keyless()) {
    const key = name.toLowerCase();
    if (KEYS.includes(key) && !given.has(key)) given.set(key, name);
  }
  const free = KEYS.filter((key) => !given.has(key));
  keyless()
    .slice(0, free.length)
    .forEach((name, at) => given.set(free[at], name));
  return new Map([...given].filter(([, name]) => name !== null));
}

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

  move(classes, stride) {
    const last = this.rows(classes).length - 1;
    this.#moved = Math.max(0, Math.min(this.marked(classes) + stride, last));
  }

  restart() {
    this.#moved = null;
  }
}

/** likely: [name, chance] pairs. marked: the classes that Enter would give. */
export function drawClasses(state, search, { likely, marked }, actions) {
  const { classes } = state;
  const keyOf = new Map([...classKeys(state)].map(([key, name]) => [name, key]));
  const row = (each, note = String(each.count)) => classButton(each, keyOf, note, actions);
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

  const cursor = search.text ? search.marked(classes) : null;
  for (const list of [$("likely"), $("classes")]) {
    [...list.querySelectorAll("button")].forEach((node, at) => {
      node.setAttribute("aria-pressed", search.text ? at === cursor : marked.includes(node.title));
    });
  }
  if (cursor !== null) $("classes").children[cursor]?.scrollIntoView({ block: "nearest" });
}

function classButton({ name, example }, keyOf, note, { choose }) {
  const picture =
    example === null
      ? el("i")
      : el("img", { src: imageUrl(example, EXAMPLE_SIDE), alt: "", loading: "lazy" });
  picture.onerror = () => picture.replaceWith(el("i"));
  return el(
    "button",
    { className: "class", title: name, onclick: (event) => choose(name, event) },
    picture,
    el("span", {}, name),
    el("small", {}, note),
    keyOf.has(name) && el("kbd", {}, keyOf.get(name)),
  );
}

const addButton = ({ name }, { add }) =>
  el("button", { className: "add", onclick: () => add(name) }, `Add the class “${name}”`);
