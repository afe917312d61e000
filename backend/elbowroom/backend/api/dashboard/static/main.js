// Starts the page that the address names, and says when the backend has stopped answering.

import { Refusal } from "./backend.js";
import { fleetPage } from "./fleet.js";
import { moment } from "./format.js";
import { nodePage } from "./node.js";
import { current } from "./route.js";

const [page, link, trouble, theme] = ["page", "link", "trouble", "theme"].map((id) => document.getElementById(id));
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let leaving = new AbortController();
let heardAt = null;

const status = {
  heard() {
    heardAt = Date.now() / 1000;
    setLink("Connected");
  },
  failed(error) {
    const cause = error instanceof Refusal ? `answers ${error.status}: ${error.message}` : "is not answering";
    const text = `The backend ${cause}. ${heardAt ? `What you see is from ${moment(heardAt)}. ` : ""}Trying again.`;
    if (trouble.textContent !== text) trouble.textContent = text;
    setLink("Offline");
    console.warn(error);
  },
};

function setLink(state) {
  if (link.textContent !== state) link.textContent = state;
  document.body.dataset.link = state.toLowerCase();
  trouble.hidden = state !== "Offline";
}

function show() {
  leaving.abort();
  leaving = new AbortController();
  heardAt = null;
  const { page: name, query } = current();
  const root = document.createElement("div");
  page.replaceChildren(root);
  (name === "node" ? nodePage : fleetPage)(root, query, leaving.signal, status);
}

function applyTheme() {
  const chosen = localStorage.getItem("elbowroom-theme") ?? (prefersDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = chosen;
  theme.setAttribute("aria-pressed", chosen === "dark");
  dispatchEvent(new Event("themechange"));
}

theme.addEventListener("click", () => {
  const dark = document.documentElement.dataset.theme !== "dark";
  // Choosing what the system has goes back to following the system.
  if (dark === prefersDark.matches) localStorage.removeItem("elbowroom-theme");
  else localStorage.setItem("elbowroom-theme", dark ? "dark" : "light");
  applyTheme();
});
prefersDark.addEventListener("change", applyTheme);
addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
  page.focus({ preventScroll: true });
});
applyTheme();
show();
