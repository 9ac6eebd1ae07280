// What one tab shows, and all that a person can do in it. Nothing here touches the document.

import { plural } from "./dom.js";
import { Drafts } from "./drafts.js";
import { Hand, MOST_TILES } from "./hand.js";
import { classesIn, isOpen, labelled, SKIPPED, withClass } from "./labels.js";
import { Link } from "./link.js";
import { Listing } from "./listing.js";
import { person } from "./person.js";
import { Selection } from "./selection.js";
import {
  bounces,
  DWELL,
  followsAnswer,
  isInSight,
  lookAgain,
  noteTaken,
  noteTried,
  wasSeen,
} from "./sight.js";

/** How many images each view of the batch takes. One by one, the next few load ahead. */
const WANTED = { one: 4, grid: MOST_TILES };

/** For each change of the classes, the request that undoes it. A merge has none. */
const REVERSALS = {
  classes: ({ name }) => ({ route: "classes/remove", body: { name, most_labels: 0 } }),
  "classes/remove": ({ name }) => ({ route: "classes/restore", body: { name } }),
  "classes/rename": ({ old, new: name, merge }) =>
    !merge && { route: "classes/rename", body: { old: name, new: old, merge } },
};

export class Tab {
  /** "one" or "grid" for the batch, or that of the `listing`. */
  view = sessionStorage.getItem("view") ?? "one";
  listing = null;
  showGuess = localStorage.getItem("guess") !== "hidden";
  /** The items that were last drawn. A key or a click applies to no others. */
  shown = [];
  selection = new Selection();
  drafts = null;
  /** What the last command said, or why it failed. */
  notice = null;
  /** Why the last press labelled nothing. */
  slip = null;
  #hand = new Hand();
  #classChanges = null;
  #lastEdit = null;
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
    return this.view === "one" ? this.shown : this.selection.targets(this.shown);
  }

  /** The items that Enter is for: the selected and the ticked, or else all in the batch's grid. */
  get acceptable() {
    const all = this.view === "one" || this.#acceptsRest;
    const items = this.shown.filter(({ id }) => all || this.#isTouched(id));
    return items.filter((item) => this.proposal(item) && this.proposal(item) !== item.now.label);
  }

  get #acceptsRest() {
    return this.view === "grid" && !this.shown.some(({ id }) => this.selection.has(id));
  }

  get canUndo() {
    const { state, ledger } = this.link;
    return ledger.undoable.length > 0 || (state.last !== null && !ledger.unsent.length);
  }

  /** The items, in any view, whose ticks are not saved yet. */
  get unconfirmed() {
    return this.link.state?.multilabel ? this.drafts.items : [];
  }

  /** What others have done to the classes, since this browser first came or dismissed it. */
  get unreadEdits() {
    const { run, edits } = this.link.state;
    const read = Number(localStorage.getItem(`edits ${run}`));
    return edits.filter(({ number, own }) => number > read && !own);
  }

  readEdits() {
    localStorage.setItem(`edits ${this.link.state.run}`, this.#lastEdit);
    this.onChange();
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
  choose(name, press, targets = this.targets) {
    if (!this.#aim(targets, press)) return;
    if (!this.link.state.multilabel) return this.#answer(targets, () => labelled(name), press);
    const items = this.#seen(targets, press, DWELL.selected);
    this.selection.noteTick(items);
    const lacking = items.some((item) => !classesIn(this.ticked(item)).includes(name));
    for (const item of items) this.drafts.set(item, withClass(this.ticked(item), name, lacking));
    this.onChange();
  }

  none(press) {
    const { none } = this.link.state;
    if (none && this.#aim(this.targets, press)) {
      this.#answer(this.targets, () => labelled(none), press);
    }
  }

  skip(press) {
    if (this.#aim(this.targets, press)) this.#answer(this.targets, () => SKIPPED, press);
  }

  accept(press) {
    // Right after a class key, Enter is meant for that image, and at most confirms its ticks.
    const isHasty = this.#acceptsRest && press.key !== null && followsAnswer(press);
    const isForRest = this.#acceptsRest && !isHasty;
    const items = this.acceptable.filter(({ id }) => !isHasty || this.drafts.has(id));
    if (isHasty && !items.length) return this.drop("that Enter came right after another press");
    const taken = this.#answer(items, (item) => labelled(this.proposal(item)), press);
    if (!taken || !isForRest) return;
    this.#hand.clearAnswered();
    lookAgain(); // The other tiles move up.
    this.onChange();
  }

  /** Each was seen when it was ticked. */
  confirmDrafts(items) {
    const { label, was } = this.drafts;
    this.#give(items.map((item) => ({ item, was: was(item), to: labelled(label(item.id)) })));
  }

  discardDrafts(items) {
    for (const { id } of items) this.drafts.delete(id);
    this.onChange();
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
    if (this.link.ledger.request) return this.#undoEdit(this.link.ledger.request);
    const reversal = this.link.ledger.undo(this.link.state.last);
    const reopened = reversal.filter(({ item, to }) => isOpen(to) && !item.searched);
    if (reopened.length) {
      if (this.listing) this.show(sessionStorage.getItem("view") ?? "one");
      this.#hand.reopened(reopened.map(({ item, to }) => ({ ...item, now: to })));
    }
    this.#sent(reversal);
  }

  /** Add, rename, merge or remove a class. */
  editClasses(route, body) {
    return this.#attempt(async () => {
      const said = await this.link.command(route, body);
      const reversal = REVERSALS[route](body);
      if (reversal) this.link.ledger.willUndoBy({ ...reversal, said });
      return said;
    });
  }

  async #undoEdit(request) {
    this.link.ledger.forget(request);
    await this.link.drained();
    await this.command(request.route, request.body);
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
    this.selection.set(ids);
    this.onChange();
  }

  /** Leave the selection, or with none discard what is not confirmed. */
  back() {
    const drafted = this.selection.size ? [] : this.shown;
    const dropped = drafted.filter(({ id }) => this.drafts.delete(id));
    if (dropped.length) this.slip = `Discarded: ${plural(dropped.length, "unconfirmed label")}.`;
    this.select([]);
  }

  /** A click on a tile. With `extend`, it selects a range. */
  pick(id, extend) {
    if (extend) this.selection.moveTo(id, this.shown, true);
    else this.selection.toggle(id);
    this.onChange();
  }

  hold() {
    this.selection.hold(this.shown);
    this.onChange();
  }

  letGo() {
    this.selection.letGo();
    this.onChange();
  }

  point(id) {
    if (id === this.selection.pointed) return;
    this.selection.pointed = id;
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
    this.slip = null;
    this.selection = new Selection();
    this.view = view;
    this.#hand.clear();
    this.listing = view in WANTED ? null : new Listing(view, asked);
    person.want = WANTED[view] ?? 0;
    this.onChange();
    if (this.listing) return this.#attempt(() => this.listing.load());
    sessionStorage.setItem("view", view);
    await this.#attempt(() => this.link.command("state"));
  }

  command(route, body) {
    return this.#attempt(() => this.link.command(route, body));
  }

  /** Close these disagreements. */
  async dismiss(ids) {
    await this.command("disputes", { ids });
    if (this.view === "disputes") await this.show(this.view);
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
    const { run, lost, working } = this.link.state;
    this.drafts ??= new Drafts(run);
    const touched = (id) => this.#isTouched(id);
    const before = this.shown;
    const dealt = !this.link.ledger.unsent.length && this.link.state.want === person.want;
    this.#followClasses(this.link.state);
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

  /** Among its like, a wrong guess stands out. A group stays together, at its first guess. */
  #sorted(tiles) {
    const first = (item) => (item.group && tiles.find(({ group }) => group === item.group)) || item;
    const byGuess = (a, b) => (first(a).guess ?? "").localeCompare(first(b).guess ?? "");
    return this.showGuess ? tiles.toSorted(byGuess) : tiles;
  }

  /** What is drafted or listed may name a class that is no more. */
  #followClasses({ run, changes, edits }) {
    const news = changes.slice(this.#classChanges ?? changes.length);
    const lastEdit = edits.at(-1)?.number ?? 0;
    const isTold = lastEdit !== this.#lastEdit; // A change by `deepal classes` has no author.
    [this.#classChanges, this.#lastEdit] = [changes.length, lastEdit];
    localStorage[`edits ${run}`] ??= lastEdit;
    if (!news.length) return;
    for (const [old, name] of news) {
      if (this.drafts.follow(old, name)) this.notice = `“${old}” was removed. Choose again.`;
      this.listing?.follow(old, name);
    }
    if (!isTold) this.notice ??= "The classes have changed.";
    this.#hand.clearAnswered();
    this.listing?.load().catch(() => {}).then(this.onChange);
  }

  #reflectRefusals() {
    const fresh = this.link.ledger.refused.filter((refusal) => !this.#reflected.has(refusal));
    for (const refusal of fresh) this.#reflected.add(refusal);
    this.#reflect(fresh.map(({ item, was, by }) => ({ item, to: was, by })));
  }

  #reflect(changes) {
    if (this.listing) this.listing.reflect(changes);
    else if (this.view === "grid") this.#hand.reflect(changes);
  }

  #isTouched(id) {
    return this.selection.has(id) || this.drafts.has(id);
  }

  #release(id) {
    this.selection.delete(id);
    this.drafts.delete(id);
  }

  /** Note a press that is meant as an answer, and return whether it has any target. */
  #aim(targets, press) {
    noteTried(press);
    if (!targets.length && this.shown.length) this.drop("point at an image, or select one");
    return targets.length > 0;
  }

  /** Returns whether the press counted for any of them. */
  #answer(items, verdictOn, press) {
    if (!items.length || this.link.trouble) return false;
    const unselected = this.view === "one" ? this.#hand.dwell : DWELL.grid;
    const seen = this.#seen(items, press, this.selection.size ? DWELL.selected : unselected);
    const step = seen.map((item) => ({ item, was: this.drafts.was(item), to: verdictOn(item) }));
    if (step.length) this.#give(step);
    else this.onChange();
    return step.length > 0;
  }

  /** Those of `items` that a press counts for. `slip` tells of the rest. */
  #seen(items, press, dwell) {
    if (bounces(press)) {
      this.slip = "Not taken: that was a double press.";
      return [];
    }
    const seen = items.filter((item) => wasSeen(item, press.time, dwell));
    const isAway = this.view !== "one" && !items.some(isInSight);
    const why = isAway ? "it is not in view" : "that came before you could have seen it";
    const rest = items.length - seen.length;
    const slip = seen.length ? `Still to look at: ${plural(rest, "image")}.` : `Not taken: ${why}.`;
    this.slip = rest ? slip : null;
    if (seen.length) noteTaken(press);
    return seen;
  }

  #give(step) {
    this.link.ledger.give(step);
    this.#hand.answered(step.map(({ item }) => item));
    this.#sent(step);
  }

  #sent(step) {
    for (const { item } of step) this.#release(item.id);
    const author = ({ item, undo }) => (undo ? item.by : person.name);
    this.#reflect(step.map((change) => ({ ...change, by: author(change) })));
    this.link.flush();
    this.onChange();
  }
}
