// What fills the stage: one image, or a message. The grid is in tiles.js.

import { imageUrl } from "./api.js";
import { el } from "./dom.js";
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

export const message = (title, ...parts) =>
  el("div", { className: "message" }, el("h2", {}, title), ...parts);

export const waiting = (title) =>
  el("div", { className: "message" }, el("div", { className: "spinner" }), el("h2", {}, title));
