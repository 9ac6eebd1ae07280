// This tab's answers: those not yet acknowledged, those to undo, and those that were refused.
// All three outlive a reload. A change is {item, was, to}, and a step is the changes of one key.

export const OPEN = { label: null, skipped: false };
export const SKIPPED = { label: null, skipped: true };
export const labelled = (label) => ({ label, skipped: false });
export const isOpen = (verdict) => verdict.label === null && !verdict.skipped;

const MOST_UNDOS = 200;

export class Ledger {
  unsent = [];
  undoable = [];
  refused = [];
  #name;

  constructor(run) {
    this.#name = `ledger ${run}`;
    Object.assign(this, JSON.parse(sessionStorage.getItem(this.#name)));
  }

  give(step) {
    this.unsent.push(step);
    this.undoable = [...this.undoable, step].slice(-MOST_UNDOS);
    this.#keep();
  }

  /** Reverse the last step, or if there is none the log's `last` answer. Returns the reversal. */
  undo(last) {
    const step = this.undoable.pop() ?? [{ item: last, was: OPEN, to: last.now }];
    const reversal = step.map(({ item, was, to }) => ({ item, was: to, to: was }));
    this.unsent.push(reversal);
    this.#keep();
    return reversal;
  }

  /** The server has logged the oldest unsent step, but for its `refusals`. */
  acknowledge(refusals) {
    const step = this.unsent.shift();
    for (const { id, reason, now } of refusals) {
      const change = step.find(({ item }) => item.id === id);
      this.refused.push({ ...change, was: now, reason });
      this.undoable = this.undoable
        .map((changes) => changes.filter(({ item }) => item.id !== id))
        .filter((changes) => changes.length);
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
        .filter(({ to }) => isOpen(to))
        .map(({ item }) => ({ ...item, now: OPEN }));
      items = [...reopened, ...items.filter(({ id }) => !changed.has(id))];
    }
    return items;
  }

  #keep() {
    sessionStorage.setItem(this.#name, JSON.stringify(this));
  }
}
