// This tab's last answers, newest first, with what an undo took back.

import { imageUrl } from "./api.js";
import { $, el, redraw } from "./dom.js";
import { isOpen, spoken } from "./labels.js";
import { picture, SIDE } from "./stage.js";

export function drawRecent(recent) {
  redraw($("recent"), [recent, imageUrl(0, 0)], () =>
    recent.length ? recent.map(entry) : el("small", {}, "Your last answers appear here."),
  );
}

function entry({ item, was, to, undone, refused }) {
  const text = undone
    ? [el("small", {}, "Undone"), el("s", {}, spoken(was)), !isOpen(to) && ` ${spoken(to)}`]
    : refused
      ? [el("small", {}, "Not saved"), el("s", {}, spoken(to))]
      : [spoken(to)];
  const image = Object.assign(picture(item, SIDE.tile, ""), { loading: "lazy" });
  const className = undone || refused ? "undone" : "";
  return el("li", { className, title: item.key }, image, el("span", {}, ...text));
}
