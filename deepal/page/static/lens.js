// An image over the whole window. A click magnifies it about that spot, and another goes back.

import { $ } from "./dom.js";
import { picture, SIDE } from "./stage.js";

export const lensIsOpen = () => $("lens").open;

export const closeLens = () => $("lens").close();

export function openLens(item) {
  $("lens-view").className = "";
  $("lens-view").replaceChildren(picture(item, SIDE.zoom));
  $("lens").dataset.id = item.id;
  $("lens").showModal();
}

/** The lens must never show one image while a key would label another. */
export function keepLensOn(item) {
  if (lensIsOpen() && $("lens").dataset.id !== String(item?.id)) closeLens();
}

$("lens-close").onclick = closeLens;
$("lens-view").onclick = ({ clientX, clientY }) => {
  const view = $("lens-view");
  view.classList.toggle("magnified");
  const growth = view.scrollWidth / view.clientWidth - 1;
  view.scrollTo(clientX * growth, clientY * growth);
};
