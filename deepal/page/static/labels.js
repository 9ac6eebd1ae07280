// What can be said of an image. With several classes an image, a label is "a|b", or "none".

export const OPEN = { label: null, skipped: false };
export const SKIPPED = { label: null, skipped: true };
export const labelled = (label) => ({ label, skipped: false });
export const isOpen = (verdict) => verdict.label === null && !verdict.skipped;

export const classesIn = (label) => (!label || label === "none" ? [] : label.split("|"));

export function withClass(label, name, present) {
  const others = classesIn(label).filter((other) => other !== name);
  return [...others, ...(present ? [name] : [])].sort().join("|") || "none";
}

export const spoken = ({ label, skipped }) =>
  label !== null ? label.replaceAll("|", " | ") : skipped ? "skipped" : "unlabelled";
