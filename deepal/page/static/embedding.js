// How far the embedding behind the labelling has come.

import { $, plural } from "./dom.js";

export function drawEmbedding(progress) {
  $("embedding").hidden = !progress || progress.done === progress.of;
  if (!progress) return;
  const { done, of, seconds, error } = progress;
  const counts = `${done.toLocaleString("en")} of ${of.toLocaleString("en")} images embedded`;
  $("embedded").textContent = seconds === null || error ? counts : `${counts} · ${left(seconds)}`;
  Object.assign($("embedding-bar"), { max: of, value: done });
  $("embedding-note").textContent = error
    ? `It has stopped: ${error}`
    : "Keep labelling. Each batch is chosen among these.";
}

function left(seconds) {
  const minutes = Math.ceil(seconds / 60);
  return minutes < 120 ? `${minutes} min left` : `${plural(Math.round(minutes / 60), "hour")} left`;
}
