// What needs the person's attention: a lost server, a failed training, a conflict.

import { $, button, el, plural, redraw } from "./dom.js";
import { budgetForm } from "./ending.js";
import { isOpen, spoken } from "./labels.js";
import { nameOf, person } from "./person.js";
import { picture, SIDE } from "./stage.js";

const notice = (text, ...parts) => el("div", { className: "notice" }, el("p", {}, text), ...parts);

const named = (verdict) => (verdict.label === null ? spoken(verdict) : `“${spoken(verdict)}”`);

export function drawNotices(tab, actions) {
  const [{ trouble, state, ledger }, told] = [tab.link, tab.notice];
  const [refused, disputes] = [ledger?.refused ?? [], state?.disputes ?? []];
  const unsent = trouble ? (ledger?.unsent.flat().length ?? 0) : 0;
  const kept = unsent ? ` Keep this tab open: it holds ${plural(unsent, "unsaved answer")}.` : "";
  const nameless = state?.others.length > 0 && !person.name;
  const edits = state ? tab.unreadEdits : [];
  const ticked = tab.unconfirmed.filter(({ id }) => !tab.shown.some((item) => item.id === id));
  const isBuying = tab.view === "search" || refused.some(({ reason }) => reason === "budget");
  const spent = isBuying && state?.needs_budget && !state.finishing && state.budget;
  const reversal = told && ledger?.request?.said === told;
  const inputs = [trouble, unsent, state?.error, told, reversal, refused, disputes, nameless];
  redraw($("notices"), [...inputs, edits, ticked, spent], () => [
    trouble && notice(trouble + kept),
    state?.error && notice(state.error, button("Try again", actions.retry)),
    told &&
      notice(
        told,
        reversal && button("Undo", actions.undo),
        button("Dismiss", () => actions.tell(null)),
      ),
    edits.length > 0 &&
      notice(
        edits.map(({ by, said }) => `${nameOf(by)} changed the classes: ${said}`).join("\n"),
        button("Dismiss", () => tab.readEdits()),
      ),
    ticked.length > 0 &&
      notice(
        `Not saved yet: the ticks of ${plural(ticked.length, "image")} in another view.`,
        button("Confirm them", () => tab.confirmDrafts(ticked)),
        button("Discard", () => tab.discardDrafts(ticked)),
      ),
    spent && notice("The budget is spent. Raise it to go on.", budgetForm(state, actions.raise)),
    nameless && notice("Others label here too.", button("Give your name", actions.name)),
    refused.length > 0 && refusal(refused, actions),
    disputes.length > 0 && dispute(disputes, actions),
  ]);
}

const pictured = (item, node) => (node.prepend(picture(item, SIDE.tile)), node);

const others = (all) => (all.length > 1 ? ` (${all.length - 1} more)` : "");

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

const opinion = (verdict) => (verdict.skipped ? "skipped it" : `said ${named(verdict)}`);

function dispute(all, { dismiss, show }) {
  const [{ id, key, now, yours, others: opinions }] = all;
  const theirs = opinions.map(([name, said]) => `${nameOf(name)} ${opinion(said)}`);
  const node = notice(
    `${key}: you ${opinion(yours)}, and ${theirs.join(", and ")}. ` +
      `It is now ${named(now)}.${others(all)}`,
    button("List them", () => show("disputes")),
    button("Dismiss", () => dismiss([id])),
    all.length > 1 && button("Dismiss all", () => dismiss(all.map((each) => each.id))),
  );
  return pictured({ id, key }, node);
}
