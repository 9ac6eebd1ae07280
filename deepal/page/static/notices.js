// What needs the person's attention: a lost server, a failed training, a conflict.

import { $, button, el, plural, redraw } from "./dom.js";
import { isOpen, spoken } from "./labels.js";
import { nameOf, person } from "./person.js";
import { picture, SIDE } from "./stage.js";

const notice = (text, ...parts) => el("div", { className: "notice" }, el("p", {}, text), ...parts);

const named = (verdict) => (verdict.label === null ? spoken(verdict) : `“${spoken(verdict)}”`);

export function drawNotices({ trouble, state, ledger }, told, actions) {
  const [refused, disputes] = [ledger?.refused ?? [], state?.disputes ?? []];
  const unsent = trouble ? (ledger?.unsent.flat().length ?? 0) : 0;
  const kept = unsent ? ` Keep this tab open: it holds ${plural(unsent, "unsaved answer")}.` : "";
  const nameless = state?.others.length > 0 && !person.name;
  redraw($("notices"), [trouble, unsent, state?.error, told, refused, disputes, nameless], () => [
    trouble && notice(trouble + kept),
    state?.error && notice(state.error, button("Try again", actions.retry)),
    told && notice(told, button("Dismiss", () => actions.tell(null))),
    nameless && notice("Others label here too.", button("Give your name", actions.name)),
    refused.length > 0 && refusal(refused, actions),
    disputes.length > 0 && dispute(disputes, actions),
  ]);
}

const pictured = (item, node) => (node.prepend(picture(item, SIDE.tile)), node);

const others = (all) => (all.length > 1 ? ` There are ${all.length - 1} more.` : "");

function refusal(all, { insist, giveUp }) {
  const [change] = all;
  const { item, was, to, reason, by } = change;
  const [why, again, drop] = {
    conflict: [
      `it was changed ${by ? `by ${by}` : "elsewhere"}, and is now ${named(was)}`,
      !isOpen(to) && `Make it ${named(to)}`,
      `Keep it ${named(was)}`,
    ],
    budget: ["the budget is spent", "Try again", "Discard"],
    unknown: ["the run no longer offers that image or class", null, "Discard"],
  }[reason];
  const yours = isOpen(to) ? "undo" : `answer ${named(to)}`;
  const node = notice(
    `Your ${yours} for ${item.key} is not saved: ${why}.${others(all)}`,
    again && button(again, () => insist(change)),
    button(drop, () => giveUp(change)),
    all.length > 1 && button("Discard all", () => all.forEach(giveUp)),
  );
  return pictured(item, node);
}

function dispute(all, { dismiss }) {
  const [{ id, key, now, yours, other, theirs }] = all;
  const node = notice(
    `You said ${named(yours)} of ${key}, and ${nameOf(other)} said ${named(theirs)}. ` +
      `It is now ${named(now)}.${others(all)}`,
    button("Dismiss", () => dismiss([id])),
    all.length > 1 && button("Dismiss all", () => dismiss(all.map((each) => each.id))),
  );
  return pictured({ id, key }, node);
}
