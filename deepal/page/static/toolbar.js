// The controls above a listing: the search box, and the filters of the labels.

import { imageUrl } from "./api.js";
import { $, button, el, redraw } from "./dom.js";

/** An example is scaled down to this, which keeps it within what a request may hold. */
const EXAMPLE_SIDE = 448;

export function drawToolbar(tab, actions) {
  const { view, asked, found } = tab.listing ?? {};
  // A control that lost the focus would leave the next letters to act as commands.
  const toolbar = $("toolbar");
  const controls = () => [...toolbar.querySelectorAll("input, select")];
  const focused = controls().find((node) => node === document.activeElement)?.ariaLabel;
  if (view === "labels" && !found && $("pager")) return;
  const choices = view === "labels" && found?.page && filterChoices(found, tab.link.state);
  const isNew = redraw(toolbar, choices || [view, asked], () =>
    view === "search" ? searchForm(asked, actions) : choices && filters(choices, tab, actions),
  );
  if (choices) showFilters(asked, found, actions);
  const isEmpty = view === "search" && !Object.keys(asked).length;
  const again = controls().find((node) => focused && node.ariaLabel === focused);
  if (isNew) (isEmpty ? $("words") : again)?.focus();
}

function searchForm({ text, like, image }, { show, tell }) {
  const words = el("input", {
    id: "words",
    type: "search",
    placeholder: "What to look for, in words",
    ariaLabel: "What to look for",
    maxLength: 1000,
    value: text ?? "",
  });
  const file = el("input", { type: "file", accept: "image/*", hidden: true });
  file.onchange = () =>
    scaledDown(file.files[0]).then(
      (image) => show("search", { image }),
      () => tell("This browser cannot read that file. Choose a JPEG or a PNG."),
    );
  const onsubmit = (event) => {
    event.preventDefault();
    if (words.value.trim()) show("search", { text: words.value });
  };
  const byFile = button(image ? "Another file…" : "Like a file…", () => file.click());
  byFile.type = "button";
  return el(
    "form",
    { onsubmit },
    like !== undefined && el("img", { src: imageUrl(like, 96), alt: "The example" }),
    words,
    el("button", {}, "Find"),
    byFile,
    file,
  );
}

/** As a JPEG in base 64. */
async function scaledDown(file) {
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, EXAMPLE_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(scale * side));
  const canvas = el("canvas", { width, height });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white" });
  pen.imageSmoothingQuality = "high";
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.85).split(",")[1];
}

/** For each filter: its key, its words for "any", and its [value, text] pairs. */
function filterChoices({ rounds, people }, { classes, multilabel }) {
  const names = [...classes.map(({ name }) => name), ...(multilabel ? ["none"] : [])];
  return [
    ["label", "All classes", [...names.map((name) => [name, name]), ["skip", "skipped"]]],
    ["round", "All batches", rounds.map((round) => [round, `Batch ${round + 1}`])],
    ["by", "Everyone", people.map((name) => [name, name || "No name"])],
  ];
}

/** The menus outlast a change of filter, so that typing a name in one goes on. */
function filters(choices, tab, { show }) {
  const menus = choices.map(([key, everything, pairs]) => {
    const options = [["*", everything], ...pairs.map(([value, text]) => [`=${value}`, text])];
    const node = el(
      "select",
      { name: key, ariaLabel: everything },
      ...options.map(([value, text]) => el("option", { value }, text)),
    );
    node.onchange = () => {
      const { [key]: _, start, before, ...others } = tab.listing.asked;
      show("labels", node.value === "*" ? others : { ...others, [key]: node.value.slice(1) });
    };
    return node;
  });
  return [...menus, el("span", { id: "pager" })];
}

function showFilters(asked, { items, start, total, page }, { show }) {
  for (const menu of $("toolbar").querySelectorAll("select")) {
    const value = menu.name in asked ? `=${asked[menu.name]}` : "*";
    if (menu.value !== value) menu.value = value;
    // Such as a person whose labels have all been corrected.
    if (menu.value !== value) menu.add(el("option", { value, selected: true }, asked[menu.name]));
  }
  const { start: _, before, ...filter } = asked;
  const turn = (text, to, disabled) =>
    el("button", { disabled, onclick: () => show("labels", { ...filter, ...to }) }, text);
  const [end, isPaged] = [start + items.length, items.length < total];
  const last = items.at(-1)?.position;
  redraw($("pager"), [asked, start, total, last], () => [
    el("small", {}, items.length ? `${start + 1}–${end} of ${total}` : ""),
    isPaged && turn("Newer", { start: Math.max(start - page, 0) }, start === 0),
    isPaged && turn("Older", { before: last }, end >= total),
  ]);
}
