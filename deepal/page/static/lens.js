// An image over the whole window. A click magnifies it about that spot, and another goes back.

import { explanation, heatUrl } from "./api.js";
import { $, el } from "./dom.js";
import { picture, SIDE } from "./stage.js";

let asked = null;

export const lensIsOpen = () => $("lens").open;

export const closeLens = () => $("lens").close();

export function openLens(item, showGuess) {
  hideReasons();
  if (showGuess && item.guess) showReasons(item);
  $("lens-view").className = "";
  $("lens-view").replaceChildren(picture(item, SIDE.zoom));
  $("lens").dataset.id = item.id;
  $("lens").showModal();
}

/** The lens must never show one image while a key would label another, nor give a guess away. */
export function keepLensOn(item, showGuess) {
  if (lensIsOpen() && $("lens").dataset.id !== String(item?.id)) closeLens();
  if (!showGuess) hideReasons();
}

function hideReasons() {
  asked = null;
  $("lens-why").hidden = true;
}

async function showReasons(item) {
  const request = (asked = explanation(item.id));
  const reasons = await request.catch(() => null);
  if (request !== asked || !reasons || !(reasons.heat || reasons.nearest.length)) return;
  const figure = (image, text) => el("figure", {}, image, el("figcaption", {}, text));
  const heat = reasons.heat && el("img", { src: heatUrl(item.id), alt: "Heat map" });
  $("lens-why").replaceChildren(
    ...(heat ? [figure(heat, `Red speaks for ${item.likely?.[0]?.[0] ?? item.guess}`)] : []),
    ...reasons.nearest.map((one) => figure(picture(one, SIDE.tile), `Alike: ${one.label}`)),
  );
  $("lens-why").hidden = false;
}

$("lens-close").onclick = closeLens;
$("lens-view").onclick = ({ clientX, clientY }) => {
  const view = $("lens-view");
  view.classList.toggle("magnified");
  const growth = view.scrollWidth / view.clientWidth - 1;
  view.scrollTo(clientX * growth, clientY * growth);
};
