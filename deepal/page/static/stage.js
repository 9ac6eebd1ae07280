// What fills the stage: one image, a grid of them, or a message.

import { imageUrl } from "./api.js";
import { $, el, percent, redraw } from "./dom.js";
import { labelled, spoken } from "./labels.js";
import { watch } from "./sight.js";

export const SIDE = { tile: 320, single: 1280, zoom: 4096 };

/** Always a new element: a reused one would show the last image until the next has loaded. */
export function picture({ id, key }, side, missing = `No picture of ${key}`) {
  const image = el("img", { src: imageUrl(id, side), alt: key, draggable: false });
  image.onerror = () => image.replaceWith(el("span", { className: "missing" }, missing));
  return image;
}

let ahead = new Map();

/** Held on to, so that the browser keeps them ready. */
export function preload(items) {
  const addresses = items.map(({ id }) => imageUrl(id, SIDE.single));
  ahead = new Map(addresses.map((src) => [src, ahead.get(src) ?? el("img", { src })]));
}

export function single(item, onZoom) {
  const image = picture(item, SIDE.single);
  const frame = el("div", { className: "frame", onclick: onZoom }, image);
  const figure = el("figure", {}, frame, el("figcaption", {}, item.key));
  watch(item.id, figure, image);
  return figure;
}

export const grid = () => el("div", { className: "grid" });

/** Tiles change in place, which keeps the scroll, the focus, and how long each has been seen. */
export function drawTiles(tab) {
  const holder = $("stage").firstChild;
  const old = new Map(tiles().map((node) => [Number(node.dataset.id), node]));
  const nodes = tab.shown.map((item) => old.get(item.id) ?? tile(item, () => tab.toggle(item)));
  if (!tab.shown.some(({ id }) => old.has(id))) $("stage").scrollTop = 0;
  for (const node of old.values()) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, at) => {
    const item = tab.shown[at];
    const [proposal, drafted] = [tab.proposal(item), tab.drafts.has(item.id)];
    if (holder.children[at] !== node) holder.insertBefore(node, holder.children[at] ?? null);
    node.setAttribute("aria-pressed", tab.selected.has(item.id));
    node.classList.toggle("answered", item.now.label !== null && tab.view === "search");
    redraw(node.lastChild, [item, proposal, drafted], () => caption(item, proposal, drafted));
  });
}

function tile(item, onclick) {
  const image = picture(item, SIDE.tile);
  const below = el("span", { className: "caption" });
  const node = el("button", { className: "tile", title: item.key, onclick }, image, below);
  node.addEventListener("click", () => node.scrollIntoView({ block: "nearest" }));
  watch(item.id, node, image);
  return node;
}

function caption({ now, confidence, round, by, purpose }, proposal, drafted) {
  const proposed = proposal && spoken(labelled(proposal));
  if (drafted) return [el("b", {}, proposed), el("small", {}, "to confirm")];
  if (now.skipped || now.label !== null) {
    const origin = round === undefined ? [] : [`Batch ${round + 1}`, by, purpose];
    return [
      el("b", {}, spoken(now)),
      proposal && proposal !== now.label && el("small", {}, `${proposed}?`),
      el("small", {}, origin.filter(Boolean).join(" · ")),
    ];
  }
  return proposal
    ? [el("b", { className: "guess" }, proposed), el("small", {}, percent(confidence))]
    : [el("small", {}, "?")];
}

export const tiles = () => [...$("stage").querySelectorAll(".tile")];

export const columns = () =>
  tiles().filter((tile, _, [first]) => tile.offsetTop === first.offsetTop).length;

export const message = (title, ...parts) =>
  el("div", { className: "message" }, el("h2", {}, title), ...parts);

export const waiting = (title) =>
  el("div", { className: "message" }, el("div", { className: "spinner" }), el("h2", {}, title));

export function ending({ stopped, needs_budget, budget, spent, finishing }, onRaise) {
  if (finishing && stopped) return message(stopped, el("p", {}, finishing));
  const input = el("input", {
    type: "number",
    min: budget + 1,
    value: budget + 100,
    required: true,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    onRaise(input.valueAsNumber);
  };
  return message(
    stopped ?? "No new images yet. The page keeps looking.",
    el(
      "p",
      {},
      `${spent} labels and the model are saved. Use them with `,
      el("code", {}, "deepal predict"),
      " or ",
      el("code", {}, "deepal export"),
      ", or label the whole pool with ",
      el("code", {}, "deepal finish"),
      ".",
    ),
    needs_budget &&
      el(
        "form",
        { onsubmit },
        el("label", {}, "New budget ", input),
        el("button", { className: "primary" }, "Keep labelling"),
      ),
  );
}
