// Nothing is labelled before it was on the screen. This notes when each picture got there, and
// tells a deliberate press from a slip.

/** Milliseconds that a picture must have been in view. Nobody decides faster. */
export const DWELL = { next: 120, unannounced: 250, grid: 500, selected: 0 };
/** The same key within this time is a bounce. */
const BOUNCE_MS = 200;
/** A click this soon after another, and this near it, is a double click. */
const DOUBLE = { ms: 400, pixels: 24 };

/** How much must be in view. A tile's guess stands at its very bottom. */
const [HALF, WHOLE] = [0.5, 0.95];

const watched = new Map();
let lastTaken = { key: null, time: -Infinity };
let lastTried = -Infinity;
let lastClick = { timeStamp: -Infinity };
let changed = -Infinity;

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, intersectionRatio } of entries) {
      const sight = watched.get(Number(target.dataset.id));
      const least = target.matches(".tile") ? WHOLE : HALF;
      if (sight?.node === target) note(sight, { inView: intersectionRatio >= least });
    }
  },
  { threshold: [HALF, WHOLE] },
);

function note(sight, news) {
  Object.assign(sight, news);
  if (!sight.inView && sight.since !== null && performance.now() - sight.since < DWELL.grid) {
    setSeen(sight, null); // It only flashed past.
  }
  if (sight.since !== null || !sight.loaded || !sight.inView || document.hidden) return;
  setSeen(sight, performance.now());
}

function setSeen(sight, since) {
  sight.since = since;
  sight.node.toggleAttribute("data-seen", since !== null);
  sight.node.dispatchEvent(new Event("seen", { bubbles: true }));
}

/** Only what is in view from now on counts as seen. Observing anew reports where each one is. */
export function forgetSeen() {
  observer.disconnect();
  for (const sight of watched.values()) {
    sight.inView = false;
    if (sight.since !== null) setSeen(sight, null);
    observer.observe(sight.node);
  }
}

document.addEventListener("visibilitychange", () => watched.forEach((sight) => note(sight)));

/** Follow `node`, which shows the item `id` by its `image`. A missing picture can be seen too. */
export function watch(id, node, image) {
  const sight = { node, loaded: false, inView: false, since: null };
  node.dataset.id = id;
  watched.set(id, sight);
  for (const kind of ["load", "error"]) {
    image.addEventListener(kind, () => note(sight, { loaded: true }));
  }
  observer.observe(node);
}

/** Forget what has left the stage. If it returns, it must be seen again. */
export function forgetRemoved() {
  for (const [id, { node }] of watched) {
    if (node.isConnected) continue;
    observer.unobserve(node);
    watched.delete(id);
  }
}

const seenSince = ({ id }) => watched.get(id)?.since ?? Infinity;

export const isInSight = (item) => seenSince(item) < Infinity;

export const wasSeen = (item, time, dwell) => time - Math.max(seenSince(item), changed) >= dwell;

/** The stage, or what Enter would do to it, has changed. Each wait starts again, after `pause`. */
export const lookAgain = (pause = 0) => (changed = performance.now() + pause);

/** A press is {key, time}, with no key for a click. Only one that counted can bounce. */
export const bounces = ({ key, time }) =>
  key !== null && key === lastTaken.key && time - lastTaken.time < BOUNCE_MS;

export const noteTaken = (press) => (lastTaken = press);

/** After another key, such as an arrow, the same key again is no bounce. */
export function noteKey({ key }) {
  if (key !== lastTaken.key) lastTaken = { ...lastTaken, key: null };
}

export const noteTried = ({ time }) => (lastTried = time);

/** An Enter this soon after an answer, taken or not, is meant for it and not for all the rest. */
export const followsAnswer = ({ time }) => time - Math.max(lastTaken.time, lastTried) < DWELL.grid;

/** Whatever has come under the pointer since the first click. */
export function isDoubleClick(click) {
  const distance = Math.hypot(click.clientX - lastClick.clientX, click.clientY - lastClick.clientY);
  if (click.timeStamp - lastClick.timeStamp < DOUBLE.ms && distance < DOUBLE.pixels) return true;
  lastClick = click;
  return false;
}
