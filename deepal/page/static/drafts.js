// Labels that are being put together, and that Enter would give. They outlive a reload.

import { classesIn, withClass } from "./labels.js";

export class Drafts {
  /** By id: the item, its label, and what was logged at first. A later answer then conflicts. */
  #drafts;
  #name;

  constructor(run) {
    this.#name = `drafts ${run}`;
    this.#drafts = new Map(JSON.parse(sessionStorage.getItem(this.#name)));
  }

  get items() {
    return [...this.#drafts.values()].map(({ item }) => item);
  }

  has = (id) => this.#drafts.has(id);
  label = (id) => this.#drafts.get(id)?.label;
  was = (item) => this.#drafts.get(item.id)?.was ?? item.now;

  set(item, label) {
    if (label === item.now.label) this.delete(item.id);
    else this.#drafts.set(item.id, { item, label, was: this.was(item) });
    this.#keep();
  }

  delete(id) {
    const had = this.#drafts.delete(id);
    if (had) this.#keep();
    return had;
  }

  /** Follow a rename, or with no `name` a removal. Returns whether that cost any draft. */
  follow(old, name) {
    const names = ([, { label }]) => label === old || classesIn(label).includes(old);
    const named = [...this.#drafts].filter(names);
    for (const [id, draft] of named) {
      if (name === null) this.delete(id);
      else if (draft.label === old) draft.label = name;
      else draft.label = withClass(withClass(draft.label, old, false), name, true);
    }
    this.#keep();
    return name === null && named.length > 0;
  }

  #keep() {
    sessionStorage.setItem(this.#name, JSON.stringify([...this.#drafts]));
  }
}
