// Keeps a tab in step with the server: sends its answers in order, and fetches the run's state.

import { request, shareToken } from "./api.js";
import { Ledger } from "./ledger.js";

const BUSY_MS = 100;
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

  async command(route, body) {
    this.state = await request(route, body);
    this.flush();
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
      const changes = step.map(({ item, was, to }) => ({ id: item.id, was, to }));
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
      setTimeout(resolve, this.state?.working && !this.trouble ? BUSY_MS : IDLE_MS);
    });
  }
}
