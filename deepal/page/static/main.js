// Wires keys and buttons to the tab.

import { leave } from "./api.js";
import { ClassSearch, lettersSearch } from "./classes.js";
import { askName, formIsOpen, openEditor } from "./dialogs.js";
import { $ } from "./dom.js";
import { draw, drawTools, VIEWS } from "./draw.js";
import { closeLens, lensIsOpen, openLens } from "./lens.js";
import { person } from "./person.js";
import { isDoubleClick, lookAgain, noteKey } from "./sight.js";
import { Tab } from "./tab.js";
import { chooseSize, columns, sizeTiles, tiles } from "./tiles.js";

const search = new ClassSearch();
let greeted = false;
const tab = new Tab(() => {
  draw(tab, search, actions);
  if (greeted || !tab.link.state) return;
  greeted = true;
  if (tab.link.state.others.length && !person.name) actions.name();
});

/** A button that a key activates gets a click without a count. */
const press = ({ type, key, detail, timeStamp }) => ({
  key: type === "keydown" ? key.toLowerCase() : detail ? null : "enter",
  time: timeStamp,
});

const actions = {
  accept: (event) => tab.accept(press(event)),
  skip: (event) => tab.skip(press(event)),
  none: (event) => tab.none(press(event)),
  undo: () => tab.undo(),
  hide: () => tab.toggleGuess(),
  zoom() {
    if (lensIsOpen()) return closeLens();
    tab.hold();
    if (tab.targets.length) openLens(tab.targets[0], tab.showGuess);
  },
  like: () => tab.targets.length && tab.show("search", { like: tab.targets[0].id }),
  show: (view, asked) => tab.show(view, asked),
  proceed: () => tab.command("train", { proceed: true }),
  retry: () => tab.command("train", { proceed: false }),
  raise: (budget) => tab.command("budget", { budget }),
  dismiss: (ids) => tab.dismiss(ids),
  insist: (refusal) => tab.insist(refusal),
  giveUp: (refusal) => tab.giveUp(refusal),
  tell: (text) => tab.tell(text),
  name: () => askName(() => tab.command("name", {})),
  edit: () => openEditor(tab.link.state.classes, (route, body) => tab.editClasses(route, body)),
  choose(name, event) {
    tab.choose(name, press(event));
    leaveSearch();
  },
  chooseFor(id, name, event) {
    tab.choose(name, press(event), [tab.shown.find((item) => item.id === id)]);
  },
  pick: (id, extend) => tab.pick(id, extend),
  selectGroup: (group) => tab.select(tab.shown.filter((x) => x.group === group).map((x) => x.id)),
  add(name) {
    leaveSearch();
    tab.editClasses("classes", { name });
  },
};

const COMMANDS = {
  enter: actions.accept,
  u: actions.undo,
  backspace: actions.undo,
  s: actions.skip,
  n: actions.none,
  m: actions.like,
  z: actions.zoom,
  h: actions.hide,
  g: () => tab.show(tab.view === "grid" ? "one" : "grid"),
  "/": () => startSearch(""),
  escape: () => (lensIsOpen() ? closeLens() : tab.back()),
};

const STRIDES = {
  arrowleft: () => -1,
  arrowright: () => 1,
  arrowup: () => -columns() || -1,
  arrowdown: () => columns() || 1,
};

/** When the search last closed. An Enter just after that is the same Enter, bouncing. */
let searchLeft = -Infinity;
const SEARCH_BOUNCE_MS = 300;

function startSearch(text) {
  closeLens(); // It would keep the focus, and the name would be taken as commands.
  $("search").focus();
  $("search").value += text;
  tab.hold();
}

function leaveSearch() {
  if (search.text) searchLeft = performance.now();
  $("search").value = "";
  $("search").blur();
  search.restart();
  tab.letGo();
}

function moveSelection(stride, extend) {
  const all = tiles();
  const from = tab.shown.findIndex(({ id }) => id === tab.selection.cursor);
  const to = from < 0 ? 0 : from + stride;
  if (!all[to]) return;
  all[to].scrollIntoView({ block: "nearest" });
  tab.selection.moveTo(tab.shown[to].id, tab.shown, extend);
  tab.onChange();
}

/** A new class takes Shift, an arrow key or a click, so that no typo becomes one. */
function inSearch(key, shiftKey) {
  const { classes } = tab.link.state;
  if (key === "escape") return leaveSearch;
  if (!search.text) return null;
  if (key === "arrowdown" || key === "arrowup") {
    return () => (search.move(classes, key === "arrowup" ? -1 : 1), tab.onChange());
  }
  const rows = key === "enter" ? search.rows(classes) : [];
  const row = (shiftKey && rows.find(({ isNew }) => isNew)) || rows[search.marked(classes)];
  return row && ((event) => (row.isNew ? actions.add : actions.choose)(row.name, event));
}

/** What a key press does, if anything. */
function meaning(event, target) {
  const { code, shiftKey, ctrlKey, metaKey, altKey, isComposing, timeStamp } = event;
  const key = event.key.toLowerCase();
  if (!tab.link.state || isComposing || formIsOpen()) return null;
  if (target === $("search")) return inSearch(key, shiftKey);
  if (target.matches("input, select")) return key === "escape" ? () => target.blur() : null;
  if (altKey && !ctrlKey && !metaKey) {
    // On a Mac, Alt changes the letter.
    return COMMANDS[/^[a-z]$/.test(key) ? key : code.match(/^Key(.)$/)?.[1].toLowerCase()];
  }
  if (ctrlKey || metaKey) {
    const selectAll = tiles().length && (() => tab.select(tab.shown.map(({ id }) => id)));
    return altKey || shiftKey ? null : { z: actions.undo, a: selectAll }[key];
  }
  if (key === "enter" && timeStamp - searchLeft < SEARCH_BOUNCE_MS) {
    return () => tab.drop("that was a double Enter");
  }
  if (key === "enter" && target.matches("button:not(.tile, #lens-close)")) return null;
  if (key in STRIDES) {
    const stride = STRIDES[key]();
    return tiles().length ? () => moveSelection(stride, shiftKey) : () => tab.proposeNext(stride);
  }
  if (/^\p{L}$/u.test(key) && lettersSearch(tab.link.state)) return () => startSearch(event.key);
  const keyed = tab.link.state.classes.find((each) => each.key === key);
  return keyed ? () => tab.choose(keyed.name, press(event)) : COMMANDS[key];
}

document.addEventListener("keydown", (event) => {
  // A key that is held down would label image after image, also through a focused button.
  const held = event.repeat && !event.key.startsWith("Arrow");
  const action = meaning(event, document.activeElement);
  noteKey(press(event));
  if (action || (held && ["Enter", " "].includes(event.key) && event.target.matches("button"))) {
    event.preventDefault();
  }
  if (action && !held) action(event);
  else if (action) tab.drop("that key was held down");
});

document.addEventListener(
  "click",
  (event) => {
    if (!event.detail || !isDoubleClick(event) || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
    event.target.closest("button").blur();
    tab.drop("that was a double click");
  },
  { capture: true },
);

// The Enter that closes a form must not go on to confirm what lay behind it.
const FORM_BOUNCE_MS = 300;
for (const id of ["editor", "removal", "welcome"]) {
  $(id).onsubmit = $(id).onclose = () => void lookAgain(FORM_BOUNCE_MS);
}

// A clicked button would keep the focus, and take the Enter that is meant for the guess.
document.addEventListener(
  "click",
  ({ target, detail }) => detail && target.closest("button")?.blur(),
);

addEventListener("beforeunload", (event) => {
  if (tab.link.ledger?.unsent.length || tab.unconfirmed.length) event.preventDefault();
});
addEventListener("pagehide", leave);

const BUTTONS = ["accept", "undo", "none", "skip", "zoom", "like", "hide", "proceed", "edit"];
for (const id of BUTTONS) $(id).onclick = actions[id];
for (const view of VIEWS) $(`view-${view}`).onclick = () => tab.show(view);
$("stage").addEventListener("seen", () => drawTools(tab));
$("stage").onpointermove = ({ target, pointerType }) => {
  const tile = pointerType === "mouse" && target.closest(".tile");
  tab.point(tile ? Number(tile.dataset.id) : null);
};
$("stage").onpointerleave = $("stage").onscroll = () => tab.point(null);
$("lens").onclose = () => void (document.activeElement === $("search") || tab.letGo());
$("size").oninput = () => chooseSize($("size").value);
$("size").onpointerup = () => $("size").blur();
$("fit").onclick = () => chooseSize(null);
addEventListener("resize", sizeTiles);
$("person").onclick = actions.name;
$("search").oninput = () => (search.restart(), tab.onChange());

tab.link.run();
