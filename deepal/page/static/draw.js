// Brings the document in line with a tab.

import { imageUrl } from "./api.js";
import { drawClasses, lettersSearch } from "./classes.js";
import { drawCurve } from "./curve.js";
import { $, percent, plural, redraw } from "./dom.js";
import { drawEmbedding } from "./embedding.js";
import { ending } from "./ending.js";
import { classesIn, labelled, spoken } from "./labels.js";
import { keepLensOn } from "./lens.js";
import { drawNotices } from "./notices.js";
import { nameOf, person } from "./person.js";
import { drawRecent } from "./recent.js";
import { forgetRemoved, isInSight } from "./sight.js";
import { message, preload, single, waiting } from "./stage.js";
import { drawTiles, grid } from "./tiles.js";
import { drawToolbar } from "./toolbar.js";

export const VIEWS = ["one", "grid", "search", "labels", "doubts", "disputes"];

/** For each listing: its hint, what it says while it loads, and what if it is empty. */
const WORDS = {
  search: ["Select those that fit, and choose their class.", "Searching…", "Nothing to show yet."],
  labels: ["To correct a label, select it and choose its class.", "Loading…", "No such labels."],
  doubts: [
    "Labels that the model doubts. Select any that are wrong, and choose their class.",
    "Checking each label against the others…",
    "The model doubts none of your labels.",
  ],
  disputes: [
    "Others answered these otherwise. To change one, select it and choose its class.",
    "Loading…",
    "You have no open disagreements.",
  ],
};

/** Why an image shows no guess, for each purpose that it was drawn for. */
const BLIND = {
  audit: "An audit measures the model's accuracy",
  validation: "Validation images measure the model",
  check: "A check measures the model's accuracy",
  finish: "A blind sample measures how often the model's labels are wrong",
  again: "The model disputes an earlier answer. The image is asked for again",
};

export function draw(tab, search, actions) {
  const { state, trouble, ledger } = tab.link;
  freeze(Boolean(trouble));
  drawNotices(tab, actions);
  if (!state) return;
  drawHeader(tab);
  drawToolbar(tab, actions);
  drawTools(tab); // They come first, since the tiles fit the room that is left.
  drawRecent(ledger.recent);
  drawStage(tab, actions);
  forgetRemoved();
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
  const { targets, shown, selection, showGuess, link } = tab;
  const each = targets.map((item) =>
    link.state.multilabel ? classesIn(tab.ticked(item)) : [tab.proposal(item)],
  );
  // The list must not move while the pointer only passes over the tiles.
  const chosen = shown.filter(({ id }) => tab.view === "one" || selection.has(id));
  const likely = showGuess && chosen.length === 1 ? chosen[0].likely : null;
  const marked = (each[0] ?? []).filter((x) => each.every((own) => own.includes(x)));
  return { likely: likely ?? [], marked, subject: chosen[0]?.id ?? null };
}

/** The least and the most that a finish expects beyond `less` labels, or one if they are equal. */
function forecast({ budget_range }, less) {
  return [...new Set(budget_range.map((total) => Math.max(total - less, 0)))];
}

function drawHeader({ link: { state }, view }) {
  document.title = `${state.name} · deepal`;
  $("name").textContent = state.name;
  const total = state.budget_range && !state.stopped ? forecast(state, 0).join("–") : state.budget;
  $("spent").textContent = `${state.spent} of ${total} labels`;
  Object.assign($("budget"), { max: state.budget, value: state.spent });
  const others = state.others.length ? ` +${state.others.length}` : "";
  $("person").textContent = (person.name || "Your name") + others;
  $("person").title = state.others.map(({ name }) => nameOf(name)).join(", ");
  for (const name of VIEWS) $(`view-${name}`).setAttribute("aria-pressed", name === view);
  $("view-disputes").hidden = !state.disputes.length && view !== "disputes";
  document.body.dataset.view = view;
  document.body.classList.toggle("letters-search", lettersSearch(state));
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
    drawTiles(tab, actions);
  } else if (listing) {
    const [, loading, empty] = WORDS[view];
    const { found } = listing;
    show([view, found], () => (found ? !found.failed && message(empty) : waiting(loading)));
  } else {
    const [words, isWait] = pause(tab.link);
    const { stopped, needs_budget, budget, spent, next_steps } = tab.link.state;
    const inputs = [stopped, needs_budget, budget, spent, next_steps];
    if (words) show(words, () => (isWait ? waiting : message)(words));
    else show(inputs, () => ending(tab.link.state, actions.raise));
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
      : tab.unconfirmed.length
        ? `${plural(tab.unconfirmed.length, "image")} to confirm`
        : "Saved";
  const purposes = [...new Set(tab.shown.map(({ blind }) => blind))].filter(Boolean);
  $("why").textContent = purposes
    .map((purpose) => `${BLIND[purpose]}, so it shows no guess that could sway you.`)
    .join(" ");
  $("sizing").hidden = tab.view === "one" || !tab.shown.length;
  $("accept-text").textContent = acceptText(tab);
  $("skip-text").textContent = state.skip;
  $("hide-text").textContent = tab.showGuess ? "Hide guess" : "Show guess";
  $("accept").hidden = !tab.shown.length;
  $("accept").disabled = !acceptable.length;
  $("undo").disabled = !tab.canUndo;
  $("none").hidden = !state.none;
  for (const id of ["none", "skip", "zoom", "like"]) $(id).disabled = !targets.length;
  const trainedOn = state.curve.at(-1)?.labels ?? 0;
  $("proceed").hidden = Boolean(state.finishing);
  $("proceed").disabled = state.working || !state.left || state.spent <= trainedOn;
}

function hint({ view, open, shown, showGuess, listing, link: { state } }) {
  if (listing) return WORDS[view][0];
  if (!open.length) return "";
  const goal = state.finishing?.replace(/\.$/, "") ?? `Batch ${state.round + 1}`;
  const inBatch = state.left - state.items.length + open.length;
  const count = state.budget_range ? `about ${forecast(state, state.spent).join(" to ")}` : inBatch;
  const left = `${goal} · ${count} left`;
  const which = showGuess && shown.some(({ guess }) => guess) ? "a wrong one" : "an image";
  if (view === "grid") return `${left} · Point at or tap ${which}, and give its class.`;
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
