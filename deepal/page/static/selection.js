// Which tiles a key is for: the selected ones, or else the one under the pointer.

export class Selection {
  /** The tile under the mouse. It is set only when the mouse moves, never by a change of layout. */
  pointed = null;
  /** Where the arrows go on from. It stays there after an answer. */
  cursor = null;
  /** Whether the selected tiles have had a tick. The next click then starts a new selection. */
  used = false;
  #ids = new Set();
  /** Where a range starts. */
  #anchor = null;

  has = (id) => this.#ids.has(id);
  delete = (id) => this.#ids.delete(id);

  get size() {
    return this.#ids.size;
  }

  targets(shown) {
    const selected = shown.filter(({ id }) => this.has(id));
    return selected.length ? selected : shown.filter(({ id }) => id === this.pointed);
  }

  set(ids) {
    [this.#ids, this.used] = [new Set(ids), false];
  }

  toggle(id) {
    if (this.used) this.set([id]);
    else if (!this.delete(id)) this.#ids.add(id);
    this.cursor = this.#anchor = id;
  }

  /** Select `id` alone, or with `extend` all from the anchor to it. */
  moveTo(id, shown, extend) {
    const ids = shown.map((item) => item.id);
    if (!extend || !ids.includes(this.#anchor)) this.#anchor = id;
    const [first, last] = [ids.indexOf(this.#anchor), ids.indexOf(id)].sort((a, b) => a - b);
    this.set(ids.slice(first, last + 1));
    [this.cursor, this.pointed] = [id, null];
  }
}
