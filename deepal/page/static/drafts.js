// Labels that are being put together, and that Enter would give.

import { classesIn, withClass } from "./labels.js";

export class Drafts {
  /** By id: the label, and what was logged when it was begun. A later answer then conflicts. */
  #drafts = new Map();

  has = (id) => this.#drafts.has(id);
  label = (id) => this.#drafts.get(id)?.label;
  delete = (id) => this.#drafts.delete(id);
  was = (item) => this.#drafts.get(item.id)?.was ?? item.now;

  set(item, label) {
    if (label === item.now.label) this.delete(item.id);
    else this.#drafts.set(item.id, { label, was: this.was(item) });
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
    return name === null && named.length > 0;
  }
}
