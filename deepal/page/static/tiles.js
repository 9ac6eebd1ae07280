// The grid: its tiles, their captions, and the size at which they fit on one screen.

import { $, el, percent, redraw, wrappable } from "./dom.js";
import { isOpen, labelled, spoken } from "./labels.js";
import { nameOf } from "./person.js";
import { forgetSeen, watch } from "./sight.js";
import { picture, SIDE } from "./stage.js";

/** The widths that are tried for a tile, until all fit. Only the slider makes them smaller. */
const WIDTHS = [260, 220, 190, 165, 145, 130, 116, 104, 92];
const OTHER_GUESSES = 2;

export const grid = () => el("div", { className: "grid" });

export const tiles = () => [...$("stage").querySelectorAll(".tile")];

export const columns = () =>
  tiles().filter((tile, _, [first]) => tile.offsetTop === first.offsetTop).length;

/** Tiles change in place, which keeps the scroll, the focus, and how long each has been seen. */
export function drawTiles(tab, actions) {
  const { shown, selection, targets } = tab;
  const holder = $("stage").firstChild;
  const old = new Map(tiles().map((node) => [Number(node.dataset.id), node]));
  const nodes = shown.map((item) => old.get(item.id) ?? tile(item, actions));
  for (const node of old.values()) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, at) => {
    const item = shown[at];
    if (holder.children[at] !== node) holder.insertBefore(node, holder.children[at] ?? null);
    node.setAttribute("aria-pressed", selection.has(item.id));
    node.classList.toggle("pointed", targets.includes(item) && !selection.has(item.id));
    node.classList.toggle("cursor", item.id === selection.cursor);
    node.classList.toggle("answered", !isOpen(item.now) && ["grid", "search"].includes(tab.view));
    const members = item.group ? shown.filter(({ group }) => group === item.group) : [];
    const facts = {
      proposal: tab.proposal(item),
      drafted: tab.drafts.has(item.id),
      offers: tab.showGuess && !tab.link.state.multilabel,
      group: members.length > 1 && `Group ${members.indexOf(item) + 1}/${members.length}`,
    };
    redraw(node.lastChild, [item, facts], () => caption(item, facts));
  });
  if (!shown.some(({ id }) => old.has(id))) {
    sizeTiles();
    $("stage").scrollTop = 0;
  }
}

/** As the slider says, or else the largest at which the stage need not scroll. */
export function sizeTiles() {
  const [stage, chosen] = [$("stage"), localStorage.getItem("tile")];
  $("fit").disabled = !chosen;
  for (const width of chosen ? [chosen] : WIDTHS) {
    stage.style.setProperty("--tile", `${width}px`);
    stage.classList.toggle("small", width < WIDTHS.at(-1));
    $("size").value = width;
    if (stage.scrollHeight <= stage.clientHeight) break;
  }
}

/** With no `width`, the tiles fit the screen again. */
export function chooseSize(width) {
  if (width) localStorage.setItem("tile", width);
  else localStorage.removeItem("tile");
  sizeTiles();
  forgetSeen(); // On its way, the slider may have brought them all into view.
}

function tile(item, actions) {
  const image = picture(item, SIDE.tile);
  const below = el("span", { className: "caption" });
  const node = el("button", { className: "tile", title: item.key }, image, below);
  node.onclick = (event) => {
    const other = event.target.closest(".other");
    if (other) actions.chooseFor(item.id, other.textContent, event);
    else if (event.target.closest(".group")) actions.selectGroup(item.group);
    else actions.pick(item.id, event.shiftKey);
    node.scrollIntoView({ block: "nearest" });
  };
  watch(item.id, node, image);
  return node;
}

const small = (text, className = "") => el("small", { className }, ...wrappable(text));

/** The style shrinks a name until its longest word fits on one line. */
function name(verdict, className = "") {
  const node = el("b", { className, title: spoken(verdict) }, ...wrappable(spoken(verdict)));
  const words = [...node.childNodes].flatMap(({ textContent }) => textContent.split(/[ -]/));
  node.style.setProperty("--letters", Math.max(...words.map(({ length }) => length)));
  return node;
}

function caption(item, { proposal, drafted, offers, group }) {
  const { now, confidence, likely = [], round, by, purpose, blind, yours, others = [] } = item;
  const badge = group && Object.assign(small(group, "group"), { title: "Select the group" });
  if (drafted) return [name(labelled(proposal)), small("to confirm"), badge];
  const alternatives = likely
    .filter(([other]) => offers && other !== (now.label ?? proposal))
    .slice(0, Math.min(OTHER_GUESSES, likely.length - 1)) // An answer must not add a line.
    .map(([other]) => small(other, "other"));
  if (!isOpen(now)) {
    const origin = round === undefined ? [] : [`Batch ${round + 1}`, by, purpose];
    const opinions = yours ? [["You", yours], ...others] : [];
    return [
      name(now),
      proposal && proposal !== now.label && small(`${spoken(labelled(proposal))}?`),
      small(origin.filter(Boolean).join(" · ")),
      ...opinions.map(([who, said]) => small(`${nameOf(who)}: ${spoken(said)}`, "opinion")),
      ...alternatives,
      badge,
    ];
  }
  if (!proposal) return [small(blind ? "No guess" : "?"), badge];
  const sure = small(percent(confidence), "chance");
  return [name(labelled(proposal), "guess"), sure, ...alternatives, badge];
}
