// Requests to the server. They go one at a time, so that replies cannot overtake each other.

import { person } from "./person.js";

let token = new URLSearchParams(location.search).get("token");
let run = null;
let queue = Promise.resolve();

const TROUBLE = {
  0: "The server is not answering. Run deepal label again, and open the address that it prints.",
  401: "The server was restarted. Open the new address that it printed, and this tab carries on.",
};

export class Failure extends Error {
  constructor(status, text) {
    super(TROUBLE[status] ?? text);
    this.status = status;
  }
}

export const imageUrl = (id, side) => `/api/images/${id}?side=${side}&token=${token}`;

export const heatUrl = (id) => address(`explanations/${id}/heat`, { time: Date.now() });

/** Outside the queue, since no answer should wait for it. */
export const explanation = (id) => send(`explanations/${id}`);

function address(route, query) {
  const { seat, name, want, idle } = person;
  return `/api/${route}?${new URLSearchParams({ token, seat, name, want, idle, ...query })}`;
}

/** Hand this browser's images to the others. */
export const leave = () => navigator.sendBeacon(address("leave"));

/** A GET, or with a body a POST. */
export function request(route, body, query) {
  const reply = queue.then(() => send(route, body, query));
  queue = reply.catch(() => {});
  return reply;
}

/** Leave our token for this run's tabs from before a restart. No other site or port can read it. */
export function shareToken(ofRun) {
  run = ofRun;
  localStorage.setItem(`token ${run}`, token);
}

function adoptSharedToken() {
  const shared = localStorage.getItem(`token ${run}`);
  if (!shared || shared === token) return false;
  token = shared;
  history.replaceState(null, "", `/?token=${token}`);
  return true;
}

async function send(route, body, query) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(address(route, query), options).catch(() => {
    throw new Failure(0);
  });
  if (response.ok) return response.json();
  if (response.status === 401 && adoptSharedToken()) return send(route, body, query);
  throw new Failure(response.status, await response.text());
}
