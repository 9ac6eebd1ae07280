// Brings the document in line with a tab.

import { imageUrl } from "./api.js";
import { drawClasses } from "./classes.js";
import { drawCurve } from "./curve.js";
import { $, percent, plural, redraw } from "./dom.js";
import { drawEmbedding } from "./embedding.js";
import { classesIn, labelled, spoken } from "./labels.js";
import { keepLensOn } from "./lens.js";
import { drawNotices } from "./notices.js";
import { nameOf, person } from "./person.js";
import { drawRecent } from "./recent.js";
import { forgetRemoved, isInSight } from "./sight.js";
import { drawTiles, ending, grid, message, preload, single, waiting } from "./stage.js";
import { drawToolbar } from "./toolbar.js";

export const VIEWS = ["one", "grid", "search", "labels", "doubts"];

/** For each listing: its hint, what it says while it loads, and what if it is empty. */
const WORDS = {
  search: ["Select those that fit, and choose their class.", "Searching…", "Nothing to show yet."],
  labels: ["To correct a label, select it and choose its class.", "Loading…", "No such labels."],
  doubts: [
    "Labels that the model doubts. Select any that are wrong, and choose their class.",
    "Checking each label against the others…",
    "The model doubts none of your labels.",
  ],
};

export function draw(tab, search, actions) {
  const { state, trouble, ledger } = tab.link;
  drawNotices(tab.link, tab.notice, actions);
  freeze(Boolean(trouble));
  if (!state) return;
  drawHeader(tab);
  drawToolbar(tab, actions);
  drawStage(tab, actions);
  forgetRemoved();
  drawTools(tab);
  drawRecent(ledger.recent);
  drawClasses(state, search, suggested(tab), actions);
  drawEmbedding(state.embedding);
  drawCurve(state);
  keepLensOn(tab.targets[0], tab.showGuess);
}

let focusedBefore = null;

/** What is inert loses the focus, and the rest of a typed word would then act as commands. */
function freeze(frozen) {
  const main = document.querySelector("main");
  if (main.inert === frozen) return;
  if (frozen) focusedBefore = document.activeElement;
  main.inert = frozen;
  if (!frozen) focusedBefore?.focus();
}

/** The classes to put first and to mark, for the single image or the selected ones. */
function suggested(tab) {
  const { targets, showGuess, link } = tab;
  const each = targets.map((item) =>
    link.state.multilabel ? classesIn(tab.ticked(item)) : [tab.proposal(item)],
  );
  const likely = showGuess && targets.length === 1 ? (targets[0].likely ?? []) : [];
  return { likely, marked: (each[0] ?? []).filter((x) => each.every((own) => own.includes(x))) };
}

function drawHeader({ link: { state }, view }) {
  document.title = `${state.name} · deepal`;
  $("name").textContent = state.name;
  const about = state.finishing && !state.stopped ? "about " : "";
  $("spent").textContent = `${state.spent} of ${about}${state.budget} labels`;
  Object.assign($("budget"), { max: state.budget, value: state.spent });
  const others = state.others.length ? ` +${state.others.length}` : "";
  $("person").textContent = (person.name || "Your name") + others;
  $("person").title = state.others.map(({ name }) => nameOf(name)).join(", ");
  for (const name of VIEWS) $(`view-${name}`).setAttribute("aria-pressed", name === view);
}

function drawStage(tab, actions) {
  const { shown, view, listing } = tab;
  const show = (inputs, build) => redraw($("stage"), inputs, build);
  const source = imageUrl(0, 0); // It changes with the token, and pictures are then fetched again.
  if (shown.length && view === "one") {
    show([shown[0].id, source], () => single(shown[0], actions.zoom));
    preload(tab.open.slice(0, 4));
  } else if (shown.length) {
    show([view, source], grid);
    drawTiles(tab);
  } else if (listing) {
    const [, loading, empty] = WORDS[view];
    const { found } = listing;
    show([view, found], () => (found ? !found.failed && message(empty) : waiting(loading)));
  } else {
    const [words, isWait] = pause(tab.link);
    const { stopped, needs_budget, budget, spent } = tab.link.state;
    if (words) show(words, () => (isWait ? waiting : message)(words));
    else show([stopped, needs_budget, budget, spent], () => ending(tab.link.state, actions.raise));
  }
}

/** Why this person has no image, though the run goes on, and whether that will pass. */
function pause({ state, ledger }) {
  const work = state.finishing ? "Choosing" : "Training, and choosing";
  if (state.working) return [`${work} what to ask next…`, true];
  if (ledger.unsent.length) return ["Saving…", true];
  if (state.error) return ["The next batch could not be made. Your answers are saved.", false];
  if (!state.left) return [];
  if (state.want !== person.want) return ["Loading…", true];
  if (person.idle) return ["Paused. Move the mouse or press a key to go on.", false];
  const busy = state.others.filter(({ holds }) => holds).map(({ name }) => nameOf(name));
  return [`The rest of this batch is with ${busy.join(", ") || "others"}.`, true];
}

export function drawTools(tab) {
  const { state, ledger } = tab.link;
  const { acceptable, targets } = tab;
  $("hint").textContent = hint(tab);
  $("slip").textContent = tab.slip ?? "";
  $("saved").textContent = ledger.unsent.length
    ? "Saving…"
    : ledger.refused.length
      ? "Not all saved"
      : "Saved";
  $("accept-text").textContent = acceptText(tab);
  $("skip-text").textContent = state.skip;
  $("hide-text").textContent = tab.showGuess ? "Hide guess" : "Show guess";
  $("accept").disabled = !acceptable.length;
  $("undo").disabled = !tab.canUndo;
  $("none").hidden = !state.none;
  for (const id of ["none", "skip", "zoom", "like"]) $(id).disabled = !targets.length;
  const trainedOn = state.curve.at(-1)?.labels ?? 0;
  $("proceed").hidden = Boolean(state.finishing);
  $("proceed").disabled = state.working || !state.left || state.spent <= trainedOn;
}

function hint({ view, open, listing, link: { state } }) {
  if (listing) return WORDS[view][0];
  if (!open.length) return "";
  const goal = state.finishing?.replace(/\.$/, "") ?? `Batch ${state.round + 1}`;
  const left = `${goal} · ${state.left - state.items.length + open.length} left`;
  if (view === "grid")
    return `${left} · Select wrong ones and choose their class, then confirm the rest.`;
  return state.multilabel ? `${left} · Tick all the classes that apply, then confirm.` : left;
}

function acceptText(tab) {
  const { view, acceptable, showGuess, drafts } = tab;
  if (!acceptable.length) return !showGuess ? "Guess hidden" : tab.listing ? "Confirm" : "No guess";
  const edited = acceptable.some(({ id }) => drafts.has(id));
  if (view !== "one") {
    const words = edited ? ["label"] : ["guess", "guesses"];
    const seen = acceptable.filter(isInSight).length;
    const rest = seen < acceptable.length ? " · scroll for more" : "";
    return seen ? `Confirm ${plural(seen, ...words)}${rest}` : "Confirm what is in view";
  }
  const [item] = acceptable;
  const label = spoken(labelled(tab.proposal(item)));
  return edited ? `Confirm ${label}` : `Accept ${label} · ${percent(item.confidence)}`;
}
