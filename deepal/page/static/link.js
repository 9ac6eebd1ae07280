// Keeps a tab in step with the server: sends its answers in order, and fetches the run's state.

import { request, shareToken } from "./api.js";
import { Ledger } from "./ledger.js";

const BUSY_MS = 100;
const WAITING_MS = 400; // for the others to finish a batch
const IDLE_MS = 1500;

export class Link {
  state = null;
  ledger = null;
  /** Why answers cannot be saved at present, if so. */
  trouble = null;
  #wake = () => {};

  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Have the ledger's news sent at once. */
  flush() {
    this.#wake();
  }

  /** Returns what the server says of it, if anything. */
  async command(route, body) {
    this.state = await request(route, body);
    this.flush();
    return this.state.said;
  }

  /** Resolves once all answers are logged, or cannot be. */
  async drained() {
    while (this.ledger.unsent.length && !this.trouble) {
      await new Promise((resolve) => setTimeout(resolve, BUSY_MS));
    }
  }

  async run() {
    for (;;) {
      try {
        await this.#exchange();
        this.trouble = null;
      } catch (failure) {
        this.trouble = failure.message;
      }
      this.onChange();
      if (this.trouble || !this.ledger.unsent.length) await this.#rest();
    }
  }

  async #exchange() {
    const step = this.ledger?.unsent[0];
    if (step) {
      const changes = step.map(({ item, was, to, undo }) => ({
        id: item.id,
        was,
        to,
        undo,
        searched: item.searched,
      }));
      this.state = await request("answers", { changes });
      this.ledger.acknowledge(this.state.refused);
    } else {
      this.state = await request("state");
    }
    if (!this.ledger) {
      this.ledger = new Ledger(this.state.run);
      shareToken(this.state.run);
    }
  }

  #rest() {
    return new Promise((resolve) => {
      this.#wake = resolve;
      const { working, left, items } = this.state ?? {};
      const pause = working ? BUSY_MS : left && !items.length ? WAITING_MS : IDLE_MS;
      setTimeout(resolve, this.trouble ? IDLE_MS : pause);
    });
  }
}
