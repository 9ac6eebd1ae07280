// Nothing is labelled before it was on the screen. This notes when each picture got there, and
// tells a deliberate press from a slip.

/** Milliseconds that a picture must have been in view. Nobody decides faster. */
export const DWELL = { next: 120, unannounced: 250, grid: 500, selected: 0 };
/** The same key within this time is a bounce, and a click a double click. */
const BOUNCE = { key: 220, click: 300 };

/** How much must be in view. A tile's guess stands at its very bottom. */
const [HALF, WHOLE] = [0.5, 0.95];

const watched = new Map();
let lastAnswer = { gesture: null, time: -Infinity };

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
  if (sight.since !== null || !sight.loaded || !sight.inView || document.hidden) return;
  sight.since = performance.now();
  sight.node.dataset.seen = "";
  sight.node.dispatchEvent(new Event("seen", { bubbles: true }));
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

export const wasSeen = ({ id }, time, dwell) => time - (watched.get(id)?.since ?? Infinity) >= dwell;

/** A press is {gesture, time}, where the gesture is a key or "click". */
export const isBounce = ({ gesture, time }) =>
  gesture === lastAnswer.gesture &&
  time - lastAnswer.time < (gesture === "click" ? BOUNCE.click : BOUNCE.key);

export const noteAnswer = (press) => (lastAnswer = press);
