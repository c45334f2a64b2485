// Keyboard shortcuts.

import { dialog } from "./dialog.js";
import { h } from "./dom.js";
import { facts } from "./parts.js";
import { toggleTheme } from "./theme.js";

const HELP = {
  "1, 2, 3…": "Go to a page",
  "/": "Search the jobs",
  "j, k": "Next or previous row or block; Enter opens it",
  "← ↑ → ↓": "Move through the hosts of a block",
  Space: "Next job on that host",
  t: "Light or dark",
  "?": "This list",
};

export const showKeys = () => dialog("Keys", h("div.keys", facts(HELP)));

function step(by) {
  const stops = [...document.querySelectorAll("main a.row, main canvas")];
  const at = stops.indexOf(document.activeElement);
  stops[at < 0 ? 0 : at + by]?.focus();
}

function search() {
  const focus = () => document.querySelector("input[type=search]")?.focus();
  if (document.querySelector("input[type=search]")) return focus();
  addEventListener("hashchange", focus, { once: true });
  location.hash = "#/jobs";
}

const ACTIONS = { "/": search, j: () => step(1), k: () => step(-1), t: toggleTheme, "?": showKeys };

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("dialog")) return;
  if (event.target.matches("input:not([type=file]), textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const page = document.querySelectorAll("#bar nav a")[event.key - 1];
  const action = page ? () => page.click() : ACTIONS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
