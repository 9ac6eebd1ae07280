// What one tab shows, and all that a person can do in it. Nothing here touches the document.

import { plural } from "./dom.js";
import { Drafts } from "./drafts.js";
import { Hand, MOST_TILES } from "./hand.js";
import { classesIn, isOpen, labelled, SKIPPED, withClass } from "./labels.js";
import { Link } from "./link.js";
import { Listing } from "./listing.js";
import { person } from "./person.js";
import { bounces, DWELL, isInSight, lookAgain, wasSeen } from "./sight.js";

/** How many images each view of the batch takes. One by one, the next few load ahead. */
const WANTED = { one: 4, grid: MOST_TILES };

export class Tab {
  /** "one" or "grid" for the batch, or that of the `listing`. */
  view = sessionStorage.getItem("view") ?? "one";
  listing = null;
  showGuess = localStorage.getItem("guess") !== "hidden";
  /** The items that were last drawn. A key or a click applies to no others. */
  shown = [];
  selected = new Set();
  drafts = new Drafts();
  /** What the last command said, or why it failed. */
  notice = null;
  /** Why the last press labelled nothing. */
  slip = null;
  #hand = new Hand();
  #classChanges = null;
  #reflected = new WeakSet();

  constructor(draw) {
    this.onChange = () => {
      if (this.link.state) this.#settle();
      draw();
    };
    this.link = new Link(this.onChange);
    person.want = WANTED[this.view];
  }

  /** What this person is still to answer, not counting answers that are on their way. */
  get open() {
    const { state, ledger } = this.link;
    return state.working ? [] : ledger.ahead(state.items);
  }

  /** The items that a class key is for. */
  get targets() {
    return this.view === "one" ? this.shown : this.shown.filter(({ id }) => this.selected.has(id));
  }

  /** The items that Enter is for: the selected and the ticked, or else all in the batch's grid. */
  get acceptable() {
    const all = this.view === "one" || (this.view === "grid" && !this.targets.length);
    const items = this.shown.filter(({ id }) => all || this.#isTouched(id));
    return items.filter((item) => this.proposal(item) && this.proposal(item) !== item.now.label);
  }

  get canUndo() {
    const { state, ledger } = this.link;
    const isOwn = state.last !== null && (person.name !== "" || ledger.hasAnswered);
    return ledger.undoable.length > 0 || (isOwn && !ledger.unsent.length);
  }

  get ticksOnShow() {
    return this.link.state?.multilabel && this.shown.some(({ id }) => this.drafts.has(id));
  }

  /** The label that Enter would give. Only a second look sets a guess against an answer. */
  proposal({ id, guess, now }) {
    const offered = this.showGuess && (isOpen(now) || this.view === "doubts");
    return this.drafts.label(id) ?? (offered ? guess : null) ?? null;
  }

  /** The label that a class key starts from, where an image may have several. */
  ticked(item) {
    return this.drafts.label(item.id) ?? item.now.label ?? this.proposal(item);
  }

  /** Give the class. Where an image may have several, tick it or untick it. */
  choose(name, press) {
    if (!this.link.state.multilabel) return this.#answer(this.targets, () => labelled(name), press);
    const items = this.#seen(this.targets, press, DWELL.selected);
    const lacking = items.some((item) => !classesIn(this.ticked(item)).includes(name));
    for (const item of items) this.drafts.set(item, withClass(this.ticked(item), name, lacking));
    this.onChange();
  }

  none(press) {
    const { none } = this.link.state;
    if (none) this.#answer(this.targets, () => labelled(none), press);
  }

  skip(press) {
    this.#answer(this.targets, () => SKIPPED, press);
  }

  accept(press) {
    this.#answer(this.acceptable, (item) => labelled(this.proposal(item)), press);
  }

  /** Propose the next likeliest class of the single image, or the one before. */
  proposeNext(stride) {
    const [item] = this.shown;
    if (!item?.likely || !this.showGuess || this.link.state.multilabel) return;
    const names = item.likely.map(([name]) => name);
    const name = names[names.indexOf(this.proposal(item)) + stride];
    if (name) this.drafts.set(item, name);
    this.onChange();
  }

  undo() {
    if (!this.canUndo || this.link.trouble) return;
    const reversal = this.link.ledger.undo(this.link.state.last);
    const reopened = reversal.filter(({ item, to }) => isOpen(to) && !item.searched);
    if (reopened.length) {
      if (this.listing) this.show(sessionStorage.getItem("view") ?? "one");
      this.#hand.reopened(reopened.map(({ item, to }) => ({ ...item, now: to })));
    }
    this.#sent(reversal);
  }

  /** Send a refused change again, now in the knowledge of what it overrules. */
  insist(refusal) {
    const { item, was, to } = refusal;
    this.link.ledger.dismiss(refusal);
    this.#give([{ item, was, to }]);
  }

  giveUp(refusal) {
    this.link.ledger.dismiss(refusal);
    this.onChange();
  }

  select(ids) {
    this.selected = new Set(ids);
    this.onChange();
  }

  /** Leave the selection, or with none discard what is not confirmed. */
  back() {
    const dropped = this.selected.size ? [] : this.shown.filter(({ id }) => this.drafts.delete(id));
    if (dropped.length) this.slip = `Discarded: ${plural(dropped.length, "unconfirmed label")}.`;
    this.select([]);
  }

  toggle({ id }) {
    if (!this.selected.delete(id)) this.selected.add(id);
    this.onChange();
  }

  toggleGuess() {
    this.showGuess = !this.showGuess;
    localStorage.setItem("guess", this.showGuess ? "shown" : "hidden");
    if (this.showGuess) lookAgain();
    this.onChange();
  }

  /** `asked` is the filter of the labels, or what a search is for. */
  async show(view, asked) {
    const ticked = this.shown.filter(({ id }) => this.drafts.has(id)).length;
    this.slip = ticked ? `Kept, but not confirmed: ${plural(ticked, "label")}.` : null;
    this.view = view;
    this.#hand.clear();
    this.listing = view in WANTED ? null : new Listing(view, asked);
    person.want = WANTED[view] ?? 0;
    this.select([]);
    if (this.listing) return this.#attempt(() => this.listing.load());
    sessionStorage.setItem("view", view);
    await this.#attempt(() => this.link.command("state"));
  }

  command(route, body) {
    return this.#attempt(() => this.link.command(route, body));
  }

  drop(what) {
    this.slip = `Not taken: ${what}.`;
    this.onChange();
  }

  tell(text) {
    this.notice = text;
    this.onChange();
  }

  async #attempt(action) {
    try {
      this.tell((await action()) ?? null);
    } catch (failure) {
      this.tell(failure.message);
    }
  }

  /** Decide what is on the stage. Only this changes `shown`, and a drawing always follows. */
  #settle() {
    const { lost, changes, working } = this.link.state;
    const touched = (id) => this.#isTouched(id);
    const before = this.shown;
    const dealt = !this.link.ledger.unsent.length && this.link.state.want === person.want;
    this.#followClasses(changes.slice(this.#classChanges ?? changes.length));
    this.#classChanges = changes.length;
    this.#reflectRefusals();
    if (this.listing) this.shown = this.listing.items;
    else if (this.view === "one") this.shown = this.#hand.single(this.open, lost);
    else this.shown = this.#sorted(this.#hand.grid(this.open, lost, touched, dealt));

    const gone = before.filter(({ id }) => !this.shown.some((item) => item.id === id));
    const taken = gone.filter(({ id }) => lost.includes(id));
    if (taken.length && !working) {
      const count = plural(taken.length, "image");
      const chosen = taken.some(({ id }) => touched(id)) ? ", with your selection," : "";
      this.notice = `While you were away, ${count} on your screen${chosen} went to someone else.`;
    }
    for (const { id } of taken) this.#release(id);
    const ticked = lost.filter((id) => this.drafts.delete(id)).length;
    if (ticked) this.notice = `${plural(ticked, "unconfirmed image")} went to someone else.`;
  }

  /** Among its like, a wrong guess stands out. */
  #sorted(tiles) {
    const byGuess = (a, b) => (a.guess ?? "").localeCompare(b.guess ?? "");
    return this.showGuess ? tiles.sort(byGuess) : tiles;
  }

  /** What is drafted or listed may name a class that is no more. */
  #followClasses(changes) {
    if (!changes.length) return;
    for (const [old, name] of changes) {
      if (this.drafts.follow(old, name)) this.notice = `“${old}” was removed. Choose again.`;
      this.listing?.follow(old, name);
    }
    this.notice ??= "The classes have changed.";
    this.listing?.load().catch(() => {}).then(this.onChange);
  }

  #reflectRefusals() {
    const fresh = this.link.ledger.refused.filter((refusal) => !this.#reflected.has(refusal));
    for (const refusal of fresh) this.#reflected.add(refusal);
    this.listing?.reflect(fresh.map(({ item, was, by }) => ({ item, to: was, by })));
  }

  #isTouched(id) {
    return this.selected.has(id) || this.drafts.has(id);
  }

  #release(id) {
    this.selected.delete(id);
    this.drafts.delete(id);
  }

  #answer(items, verdictOn, press) {
    if (!items.length || this.link.trouble) return;
    const unselected = this.view === "one" ? this.#hand.dwell : DWELL.grid;
    const dwell = this.selected.size ? DWELL.selected : unselected;
    const seen = this.#seen(items, press, dwell);
    if (!seen.length) return this.onChange();
    // The next Enter would be for all the others.
    if (this.view === "grid" && press.key === "enter") lookAgain();
    this.#give(seen.map((item) => ({ item, was: this.drafts.was(item), to: verdictOn(item) })));
  }

  /** Those of `items` that a press counts for. `slip` tells of the rest. */
  #seen(items, press, dwell) {
    const seen = bounces(press) ? [] : items.filter((item) => wasSeen(item, press.time, dwell));
    const isAway = this.view !== "one" && !items.some(isInSight);
    const why = isAway ? "it is not in view" : "that came before you could have seen it";
    const rest = items.length - seen.length;
    const slip = seen.length ? `Still to look at: ${plural(rest, "image")}.` : `Not taken: ${why}.`;
    this.slip = rest ? slip : null;
    return seen;
  }

  #give(step) {
    this.link.ledger.give(step);
    this.#hand.answered(step.map(({ item }) => item));
    this.#sent(step);
  }

  #sent(step) {
    for (const { item } of step) this.#release(item.id);
    this.listing?.reflect(step.map((change) => ({ ...change, by: person.name })));
    this.link.flush();
    this.onChange();
  }
}
