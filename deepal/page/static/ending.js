// What is shown once nothing more is asked for, and the form that raises the budget.

import { el } from "./dom.js";
import { message } from "./stage.js";

/** Each word is a box, so that no line ends within a flag. */
export function command(text) {
  const words = text.split(" ").flatMap((word) => [" ", el("span", {}, word)]);
  return el("code", { className: "command" }, ...words.slice(1));
}

export function ending(state, onRaise) {
  const { stopped, needs_budget, spent, finishing, next_steps } = state;
  return message(
    stopped ?? "No new images yet. The page keeps looking.",
    el("p", {}, finishing ?? `${spent} labels and the model are saved.`),
    needs_budget && !finishing && budgetForm(state, onRaise),
    ...next_steps.map(([purpose, commands]) =>
      el("div", { className: "step" }, el("small", {}, purpose), ...commands.map(command)),
    ),
  );
}

export function budgetForm({ budget, spent }, onRaise) {
  const least = Math.max(budget, spent);
  const input = el("input", { type: "number", min: least + 1, value: least + 100, required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    onRaise(input.valueAsNumber);
  };
  return el(
    "form",
    { className: "raise", onsubmit },
    el("label", {}, "New budget ", input),
    el("button", { className: "primary" }, "Keep labelling"),
  );
}
