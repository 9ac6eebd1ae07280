// Brings the document in line with a tab.

import { imageUrl } from "./api.js";
import { drawClasses } from "./classes.js";
import { drawCurve } from "./curve.js";
import { $, percent, plural, redraw } from "./dom.js";
import { drawEmbedding } from "./embedding.js";
import { keepLensOn } from "./lens.js";
import { drawNotices } from "./notices.js";
import { ending, grid, markTiles, message, preload, single, waiting } from "./stage.js";

export const VIEWS = ["one", "grid", "doubts"];

export function draw(tab, actions) {
  const { link, view } = tab;
  drawNotices(link, tab.complaint, actions);
  document.querySelector("main").inert = Boolean(link.trouble);
  if (!link.state) return;
  const guess = view === "one" ? tab.acceptable[0]?.guess : null;
  drawHeader(tab);
  drawStage(tab, actions);
  drawTools(tab);
  drawClasses({ classes: link.state.classes, text: $("search").value.trim(), guess }, actions);
  drawEmbedding(link.state.embedding);
  drawCurve(link.state);
  markTiles(tab.selected);
  keepLensOn(tab.targets[0]);
}

function drawHeader({ link: { state }, view }) {
  document.title = `${state.name} · deepal`;
  $("name").textContent = state.name;
  $("spent").textContent = `${state.spent} of ${state.budget} labels`;
  Object.assign($("budget"), { max: state.budget, value: state.spent });
  for (const name of VIEWS) $(`view-${name}`).setAttribute("aria-pressed", name === view);
}

function drawStage(tab, actions) {
  const { shown, view, showGuess, link } = tab;
  const { state, ledger } = link;
  const show = (inputs, build) => redraw($("stage"), inputs, build);
  const source = imageUrl(0, 0); // It changes with the token, and pictures are then fetched again.
  if (shown.length && view === "one") {
    show([shown[0].id, source], () => {
      preload(tab.open.slice(0, 4));
      return single(shown[0], actions.zoom);
    });
  } else if (shown.length) {
    show([shown, showGuess, source], () => grid(shown, showGuess, (item) => tab.toggle(item)));
  } else if (view === "doubts") {
    show(["doubts", tab.doubts], () =>
      tab.doubts
        ? message("The model doubts none of your labels.")
        : waiting("Checking each label against the others…"),
    );
  } else if (state.working || ledger.unsent.length) {
    show("working", () => waiting("Training, and choosing what to ask next…"));
  } else if (state.error) {
    show("error", () => message("The next batch could not be made. Your answers are saved."));
  } else {
    show([state.stopped, state.needs_budget, state.budget, state.spent], () =>
      ending(state, actions.raise),
    );
  }
}

function drawTools(tab) {
  const { state, ledger } = tab.link;
  const { acceptable, targets, open } = tab;
  $("hint").textContent = hint(tab);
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
  $("skip").disabled = $("zoom").disabled = !targets.length;
  $("proceed").disabled = !open.length || state.spent <= (state.curve.at(-1)?.labels ?? 0);
}

function hint({ view, open, link: { state } }) {
  if (view === "doubts")
    return "Labels that the model doubts. Select any that are wrong, and choose their class.";
  if (!open.length) return "";
  const left = `Batch ${state.round + 1} · ${state.left - state.items.length + open.length} left`;
  return view === "grid"
    ? `${left} · Select wrong ones and choose their class, then confirm the rest.`
    : left;
}

function acceptText({ view, acceptable, showGuess }) {
  if (!showGuess) return "Guess hidden";
  if (!acceptable.length) return view === "doubts" ? "Take the guess" : "No guess";
  if (view !== "one") return `Confirm ${plural(acceptable.length, "guess", "guesses")}`;
  const [{ guess, confidence }] = acceptable;
  return confidence ? `Accept ${guess} · ${percent(confidence)}` : `Accept ${guess}`;
}
