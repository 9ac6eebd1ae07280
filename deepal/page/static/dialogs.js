// The forms that open over the page: to change a class, to confirm its removal, and for a name.

import { $, el, plural } from "./dom.js";
import { person } from "./person.js";

export const formIsOpen = () => ["editor", "removal", "welcome"].some((id) => $(id).open);

/** Enter only renames. What merges or removes takes a click on a button that says so. */
export function openEditor(classes, editClasses) {
  const options = classes.map(({ name }) => el("option", { value: name }, name));
  $("old").replaceChildren(...options);
  $("names").replaceChildren(...options.map((option) => option.cloneNode(true)));
  const send = (route, body) => {
    $("editor").close();
    editClasses(`classes/${route}`, body);
  };
  const rename = (merge) =>
    send("rename", { old: $("old").value, new: $("new").value.trim(), merge });

  const update = () => {
    const [old, name] = [$("old").value, $("new").value.trim()];
    const labels = plural(classes.find((each) => each.name === old).count, "label");
    const merges = name !== old && classes.some((each) => each.name === name);
    $("rename").hidden = merges;
    $("rename").disabled = merges || !name || name === old;
    $("merge").hidden = !merges;
    $("merge").textContent = `Merge its ${labels} into “${name}”. This cannot be undone.`;
    $("remove").textContent = `Remove “${old}”…`;
  };
  $("old").onchange = () => {
    $("new").value = $("old").value;
    update();
  };
  $("new").oninput = update;
  $("editor-form").onsubmit = (event) => {
    event.preventDefault();
    rename(false);
  };
  $("merge").onclick = () => rename(true);
  $("remove").onclick = () => {
    const { name, count } = classes.find((each) => each.name === $("old").value);
    $("editor").close();
    confirmRemoval(name, count, () => send("remove", { name, most_labels: count }));
  };
  $("editor-close").onclick = () => $("editor").close();
  $("old").onchange();
  $("editor").showModal();
}

function confirmRemoval(name, count, remove) {
  $("removal-title").textContent = `Remove “${name}” and its ${plural(count, "label")}?`;
  $("removal-keep").onclick = () => $("removal").close();
  $("removal-confirm").onclick = () => ($("removal").close(), remove());
  $("removal").showModal();
}

export function askName(onNamed) {
  if (formIsOpen()) return;
  $("your-name").value = person.name;
  $("welcome-form").onsubmit = (event) => {
    event.preventDefault();
    person.name = $("your-name").value;
    $("welcome").close();
    onNamed();
  };
  $("welcome").showModal();
}
