// The views that list images of their own: a search, the labels, doubts and disagreements.

import { request } from "./api.js";
import { labelled } from "./labels.js";

const asDoubt = ({ id, key, current, guess }) => ({ id, key, guess, now: labelled(current) });

const FETCH = {
  doubts: async () => ({ items: (await request("doubts")).map(asDoubt) }),
  disputes: async () => ({ items: (await request("state")).disputes }),
  labels: (filter) => request("labels", undefined, filter),
  async search(sought) {
    if (!Object.keys(sought).length) return { items: [] };
    const { items } = await request("search", sought);
    return { items: items.map((item) => ({ ...item, searched: true })) };
  },
};

export class Listing {
  /** The server's reply, or null until it comes. */
  found = null;

  /** `asked` is the filter, or what is sought. */
  constructor(view, asked = {}) {
    Object.assign(this, { view, asked });
  }

  get items() {
    return this.found?.items ?? [];
  }

  async load() {
    try {
      this.found = await FETCH[this.view](this.asked);
    } finally {
      this.found ??= { items: [], failed: true };
    }
  }

  /** A filter by class follows a rename, or with no `name` a removal. */
  follow(old, name) {
    const { label, ...others } = this.asked;
    if (label === old) this.asked = name === null ? others : { ...others, label: name };
  }

  /** Show what has since been said of its items. A change is {item, to, by}. */
  reflect(changes) {
    if (!this.found || !changes.length) return;
    const news = new Map(changes.map(({ item, to, by }) => [item.id, { now: to, by }]));
    this.found.items = this.items.map((item) => ({ ...item, ...news.get(item.id) }));
  }
}
