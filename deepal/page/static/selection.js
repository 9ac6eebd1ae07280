// Which tiles a key is for: the selected ones, or else the one under the pointer.

export class Selection {
  /** The tile under the mouse. It is set only when the mouse moves, never by a change of layout. */
  pointed = null;
  /** Where the arrows go on from. It stays there after an answer. */
  cursor = null;
  #ids = new Set();
  /** Whether the selected tiles have had a tick. A click or a key on another then starts anew. */
  #isTicked = false;
  /** Whether the selection lasts only until `letGo`. */
  #isHeld = false;
  /** Where a range starts. */
  #anchor = null;

  has = (id) => this.#ids.has(id);
  delete = (id) => this.#ids.delete(id);

  get size() {
    return this.#ids.size;
  }

  targets(shown) {
    const selected = shown.filter(({ id }) => this.has(id));
    const pointed = shown.filter(({ id }) => id === this.pointed && !this.has(id));
    return !selected.length || (this.#isTicked && pointed.length) ? pointed : selected;
  }

  /** Select the tiles that a key is for, so that the mouse is free for the classes or the zoom. */
  hold(shown) {
    if (this.size && !this.#isTicked) return;
    const ids = this.targets(shown).map(({ id }) => id);
    this.set(ids);
    this.#isHeld = true;
    if (ids.length === 1) this.cursor = this.#anchor = ids[0];
  }

  letGo() {
    if (this.#isHeld) this.set([]);
  }

  noteTick(items) {
    if (items.some(({ id }) => this.has(id))) [this.#isTicked, this.#isHeld] = [true, false];
    else if (items.length) this.set([]);
  }

  set(ids) {
    [this.#ids, this.#isTicked, this.#isHeld] = [new Set(ids), false, false];
  }

  toggle(id) {
    if (this.#isTicked) this.set([id]);
    else if (!this.delete(id)) this.#ids.add(id);
    [this.cursor, this.#anchor, this.#isHeld] = [id, id, false];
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
