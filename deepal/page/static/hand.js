// Which of this person's open images are on the stage. None slips in or out unasked.

import { DWELL } from "./sight.js";

export const MOST_TILES = 40;

export class Hand {
  /** How long the single image must be in view. One that follows an answer is expected. */
  dwell = DWELL.unannounced;
  #current = null;
  #answered = false;
  /** The grid's items, by id. It keeps those that were answered, for an undo. */
  #page = new Map();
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
    const tiles = () =>
      [...this.#page.values()]
        .filter(({ id }) => fresh.has(id) || (touched(id) && !lost.includes(id)))
        .map((item) => fresh.get(item.id) ?? item);
    if (!tiles().length && open.length && dealt) this.#turnTo(open.slice(0, MOST_TILES));
    return tiles();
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
