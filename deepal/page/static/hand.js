// Which of this person's open images are on the stage. None slips in or out unasked.

import { isOpen } from "./labels.js";
import { DWELL } from "./sight.js";

export const MOST_TILES = 100;

export class Hand {
  /** How long the single image must be in view. One that follows an answer is expected. */
  dwell = DWELL.unannounced;
  #current = null;
  #answered = false;
  /** The grid's items, by id. It keeps those that were answered, for an undo. */
  #page = new Map();
  /** The answers of tiles that stay in place until the next Enter, so that no other tile moves. */
  #placed = new Map();
  #undone = [];

  /** The one image to show. If another tab has answered it, it stays, and an answer conflicts. */
  single(open, lost) {
    const kept = this.#current && !lost.includes(this.#current.id) ? this.#current : null;
    const undone = open.find(({ id }) => id === this.#undone[0]);
    const next = open.length
      ? (undone ?? open.find(({ id }) => id === kept?.id) ?? kept ?? open[0])
      : null;
    if (next?.id !== this.#current?.id) this.dwell = this.#answered ? DWELL.next : DWELL.unannounced;
    this.#current = next;
    this.#answered = false;
    return next ? [next] : [];
  }

  /** The tiles to show. One that the person has `touched` stays, though it is no longer open.
   *  A new page waits until the server has `dealt` all that it will. */
  grid(open, lost, touched, dealt) {
    const fresh = new Map(open.map((item) => [item.id, item]));
    const waits = ({ id }) => fresh.has(id) || (touched(id) && !lost.includes(id));
    if (![...this.#page.values()].some(waits)) {
      this.clearAnswered();
      if (open.length && dealt) this.#turnTo(open.slice(0, MOST_TILES));
    }
    for (const item of open) if (this.#page.has(item.id)) this.#page.set(item.id, item);
    return [...this.#page.values()]
      .filter((item) => waits(item) || this.#placed.has(item.id))
      .map((item) => (fresh.has(item.id) ? item : { ...item, ...this.#placed.get(item.id) }));
  }

  /** Show what has since been said of its tiles. A change is {item, to}. */
  reflect(changes) {
    for (const { item, to } of changes) {
      if (isOpen(to)) this.#placed.delete(item.id);
      else this.#placed.set(item.id, { now: to });
    }
  }

  clearAnswered() {
    this.#placed.clear();
  }

  answered(items) {
    const ids = items.map(({ id }) => id);
    this.#undone = this.#undone.filter((id) => !ids.includes(id));
    if (ids.includes(this.#current?.id)) [this.#current, this.#answered] = [null, true];
  }

  /** These are open again, and come first. A grid shows them with any that were undone before. */
  reopened(items) {
    const earlier = this.#undone.map((id) => this.#page.get(id)).filter(Boolean);
    this.#undone = [...items.map(({ id }) => id), ...this.#undone];
    if (!items.every(({ id }) => this.#page.has(id))) this.#turnTo([...items, ...earlier]);
  }

  clear() {
    this.#current = null;
    this.#page.clear();
  }

  #turnTo(items) {
    this.#page = new Map(items.map((item) => [item.id, item]));
  }
}
