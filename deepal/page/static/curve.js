// Accuracy against labels, or what can be said where nothing measures it.

import { $, el, percent, redraw } from "./dom.js";
import { command } from "./ending.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [300, 124, 36, 290, 8, 104];
const SERIES = {
  mean_ap: "mean average precision on the test set",
  accuracy: "on the test set",
  audit_accuracy: "on this pool, by the audit",
};

export function drawCurve({ curve, guessed, budget, multilabel, audit_command }) {
  redraw($("curve"), [curve, guessed, budget, audit_command], () => {
    const series = Object.keys(SERIES)
      .map((name) => [name, curve.filter((row) => row[name] !== null)])
      .filter(([, rows]) => rows.length);
    if (!series.length) return unmeasured(curve, guessed, audit_command);
    const last = curve.at(-1);
    const headlines = series
      .filter(([name]) => last[name] !== null)
      .flatMap(([name]) => [
        headline(percent(last[name]), qualified(name, multilabel, last), name),
        ...(name === "audit_accuracy" ? [auditNote(last)] : []),
      ]);
    return [...headlines, chart(series, Math.max(budget, ...curve.map((row) => row.labels)))];
  });
}

function qualified(name, multilabel, { audit_groups }) {
  const isOfGroups = name === "audit_accuracy" && audit_groups;
  const scope = isOfGroups ? "on a new group, by the audit" : SERIES[name];
  return multilabel && name !== "mean_ap" ? `wholly right ${scope}` : scope;
}

const headline = (figure, text, kind = "accuracy") =>
  el("p", { className: `headline ${kind}` }, el("b", {}, figure), ` ${text}`);

const note = (...parts) => el("p", { className: "note" }, ...parts);

function auditNote(row) {
  const { audit_low, audit_high, audit_items, audit_open, audit_groups } = row;
  const [low, high] = [Math.floor(100 * audit_low), Math.ceil(100 * audit_high)];
  const count = audit_open
    ? `The audit is unfinished: ${audit_items} of ${audit_items + audit_open} images`
    : `From ${audit_items} images`;
  const groups = audit_groups ? ` in ${audit_groups} groups` : "";
  const far =
    row.audit_far_accuracy === null
      ? ""
      : ` Near the labelled images it is ${percent(row.audit_near_accuracy)}, and far from them` +
        ` ${percent(row.audit_far_accuracy)}.`;
  return note(`${count}${groups}. 95% interval: ${low}% to ${high}%.${far}`);
}

function unmeasured(curve, { right, of }, audit) {
  if (!curve.length) return note("The model first trains when this batch is complete.");
  return [
    of > 0 && headline(`${right} of ${of}`, "recent guesses matched yours"),
    of > 0 && note("It asks about hard images, so expect better on the rest."),
    audit && note("There is no test set. To measure accuracy, restart with", command(audit)),
  ];
}

function chart(series, mostLabels) {
  const lows = series.flatMap(([name, rows]) =>
    rows.map((row) => Math.min(row[name], row.audit_low ?? 1)),
  );
  const floor = Math.min(0.8, Math.floor(5 * Math.min(...lows)) / 5);
  const x = (labels) => LEFT + ((RIGHT - LEFT) * labels) / mostLabels;
  const y = (share) => BOTTOM - ((BOTTOM - TOP) * (share - floor)) / (1 - floor);
  const points = (rows, name) => rows.map((row) => `${x(row.labels)},${y(row[name])}`);

  const axes = [floor, (floor + 1) / 2, 1].flatMap((share) => [
    svg("line", { x1: LEFT, x2: RIGHT, y1: y(share), y2: y(share) }),
    svg("text", { x: LEFT - 6, y: y(share) + 3, "text-anchor": "end" }, percent(share)),
  ]);
  const lines = series.map(([name, rows]) => {
    const band =
      name === "audit_accuracy"
        ? [...points(rows, "audit_low"), ...points(rows, "audit_high").reverse()]
        : [];
    return svg(
      "g",
      { class: name },
      svg("polygon", { points: band.join(" ") }),
      ...(band.length === 2 ? [svg("polyline", { points: band.join(" ") })] : []),
      svg("polyline", { points: points(rows, name).join(" ") }),
      ...rows.map((row) => svg("circle", { cx: x(row.labels), cy: y(row[name]), r: 2.5 })),
    );
  });
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Accuracy against labels" },
    ...axes,
    svg("text", { x: LEFT, y: HEIGHT - 4 }, "0"),
    svg("text", { x: RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, `${mostLabels} labels`),
    ...lines,
  );
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
