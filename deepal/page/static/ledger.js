// This tab's answers: those not yet acknowledged, those to undo, and those that were refused.
// All outlive a reload. A change is {item, was, to}, and a step is the changes of one key.
// A change of the classes is undone by a request, {route, body}.

import { isOpen, OPEN } from "./labels.js";

const MOST_UNDOS = 200;
const MOST_RECENT = 40;

export class Ledger {
  unsent = [];
  undoable = [];
  refused = [];
  /** The last changes, newest first. */
  recent = [];
  #name;

  constructor(run) {
    this.#name = `ledger ${run}`;
    Object.assign(this, JSON.parse(sessionStorage.getItem(this.#name)));
  }

  /** The request that the next undo makes, if it is one. */
  get request() {
    return this.undoable.at(-1)?.route && this.undoable.at(-1);
  }

  willUndoBy(request) {
    this.undoable.push(request);
    this.#keep();
  }

  forget(request) {
    this.undoable = this.undoable.filter((other) => other !== request);
    this.#keep();
  }

  give(step) {
    this.unsent.push(step);
    this.undoable = [...this.undoable, step].slice(-MOST_UNDOS);
    this.#note(step);
  }

  /** Reverse the last step, or if there is none the log's `last` answer. Returns the reversal. */
  undo(last) {
    const step = this.undoable.pop() ?? [{ item: last, was: OPEN, to: last.now }];
    const reversal = step.map(({ item, was, to }) => ({ item, was: to, to: was, undo: true }));
    this.unsent.push(reversal);
    this.#note(reversal.map((change) => ({ ...change, undone: true })));
    return reversal;
  }

  /** The server has logged the oldest unsent step, but for its `refusals`. */
  acknowledge(refusals) {
    const step = this.unsent.shift();
    for (const { id, reason, now, by } of refusals) {
      const change = step.find(({ item }) => item.id === id);
      this.refused.push({ ...change, was: now, reason, by });
      const noted = this.recent.find(({ item }) => item.id === id);
      if (noted) Object.assign(noted, { refused: true, undone: false });
      this.undoable = this.undoable
        .map((each) => (each.route ? each : each.filter(({ item }) => item.id !== id)))
        .filter((each) => each.route || each.length);
    }
    this.#keep();
  }

  dismiss(refusal) {
    this.refused = this.refused.filter((other) => other !== refusal);
    this.#keep();
  }

  /** The server's open `items`, as they will be once it has heard all that is unsent. */
  ahead(items) {
    for (const step of this.unsent) {
      const changed = new Set(step.map(({ item }) => item.id));
      const reopened = step
        .filter(({ item, to }) => isOpen(to) && !item.searched)
        .map(({ item }) => ({ ...item, now: OPEN }));
      items = [...reopened, ...items.filter(({ id }) => !changed.has(id))];
    }
    return items;
  }

  /** An image is listed once, with the last that was said of it. */
  #note(step) {
    const changed = new Set(step.map(({ item }) => item.id));
    const earlier = this.recent.filter(({ item }) => !changed.has(item.id));
    this.recent = [...step.map((change) => ({ ...change })), ...earlier].slice(0, MOST_RECENT);
    this.#keep();
  }

  #keep() {
    sessionStorage.setItem(this.#name, JSON.stringify(this));
  }
}
