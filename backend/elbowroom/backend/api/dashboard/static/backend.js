// Asking the backend: the read token, and loops that keep a view up to date.

const TIMEOUT_MS = 30000;
const RETRY_SECONDS = 3;
const lock = document.getElementById("lock");
const field = document.getElementById("token");
let unlocking = null;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The answer, once the reader has given a token if one is wanted. Paths are relative, to suit any proxy. */
export async function ask(path, query, signal) {
  for (;;) {
    await unlocking;
    const token = sessionStorage.getItem("elbowroom-token");
    const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    if (response.ok) return response.json();
    if (response.status !== 401) throw new Refusal(response.status, (await response.text()).trim().slice(0, 400));
    if (token === sessionStorage.getItem("elbowroom-token")) unlocking ??= askForToken(token !== null);
  }
}

function askForToken(refused) {
  const refusal = document.getElementById("refusal");
  sessionStorage.removeItem("elbowroom-token");
  refusal.textContent = refused ? "The backend did not accept that token." : "";
  lock.hidden = false;
  field.focus();
  return new Promise((resolve) => {
    lock.onsubmit = (event) => {
      event.preventDefault();
      const token = field.value.trim();
      if (!/^[!-~]+$/.test(token)) {
        refusal.textContent = "A token is one word of letters, digits and punctuation.";
        return;
      }
      sessionStorage.setItem("elbowroom-token", token);
      [field.value, lock.hidden, unlocking] = ["", true, null];
      resolve();
    };
  });
}

/** Runs `step` until the signal aborts, resting for the seconds that it returns. A hidden tab asks for nothing. */
export async function poll(signal, step, failed) {
  while (!signal.aborted) {
    let seconds = RETRY_SECONDS;
    try {
      seconds = await step();
    } catch (error) {
      if (signal.aborted) return;
      failed(error);
    }
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    if (document.hidden)
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
