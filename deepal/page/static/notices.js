// What needs the person's attention: a lost server, a failed training, a refused answer.

import { $, button, el, plural, redraw } from "./dom.js";
import { picture, SIDE } from "./stage.js";

const notice = (text, ...parts) => el("div", { className: "notice" }, el("p", {}, text), ...parts);

const named = ({ label, skipped }) =>
  label !== null ? `“${label}”` : skipped ? "skipped" : "unlabelled";

export function drawNotices({ trouble, state, ledger }, complaint, actions) {
  const refused = ledger?.refused ?? [];
  const unsent = trouble ? (ledger?.unsent.flat().length ?? 0) : 0;
  const kept = unsent ? ` Keep this tab open: it holds ${plural(unsent, "unsaved answer")}.` : "";
  redraw($("notices"), [trouble, unsent, state?.error, complaint, refused], () => [
    trouble && notice(trouble + kept),
    state?.error && notice(state.error, button("Try again", actions.retry)),
    complaint && notice(complaint, button("Dismiss", actions.dismissComplaint)),
    refused.length > 0 && refusal(refused[0], actions),
  ]);
}

function refusal(change, { insist, giveUp }) {
  const { item, was, to, reason } = change;
  const [why, again, drop] = {
    conflict: [
      `it was changed elsewhere, and is now ${named(was)}`,
      `Make it ${named(to)}`,
      `Keep it ${named(was)}`,
    ],
    budget: ["the budget is spent", "Try again", "Discard"],
    unknown: ["the run no longer has that image or class", null, "Discard"],
  }[reason];
  const node = notice(
    `Your answer for ${item.key} is not saved: ${why}.`,
    again && button(again, () => insist(change)),
    button(drop, () => giveUp(change)),
  );
  node.prepend(picture(item, SIDE.tile));
  return node;
}
