// Who labels in this browser, and whether they are still at it.

const IDLE_MS = 120_000;

if (!localStorage.getItem("seat")) {
  localStorage.setItem("seat", crypto.getRandomValues(new Uint32Array(3)).join("-"));
}
let touched = Date.now();
for (const kind of ["keydown", "pointerdown", "pointermove"]) {
  addEventListener(kind, () => (touched = Date.now()), { capture: true, passive: true });
}

export const person = {
  seat: localStorage.getItem("seat"),
  /** How many images the server should hold for this tab. */
  want: 0,
  get name() {
    return localStorage.getItem("name") ?? "";
  },
  set name(name) {
    localStorage.setItem("name", name.trim().replace(/\s+/g, " "));
  },
  get idle() {
    return Date.now() - touched > IDLE_MS;
  },
};

export const nameOf = (name) => name || "Someone";
