// The theme switch and the keyboard.

import { byID } from "./dom.js";
import { setting } from "./settings.js";

/** @param {(hash: string) => Promise<void>} go shows another page */
export function setUpControls(go) {
  setUpTheme();
  byID("skip").addEventListener("click", () => byID("main").focus());

  /** @type {Partial<Record<string, () => unknown>>} */
  const shortcuts = {
    o: () => go("#/"),
    p: () => go("#/proxies"),
    r: () => go("#/revisions"),
    w: () => go("#/rollout"),
    l: () => go("#/log"),
    t: () => go("#/trace"),
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    async "/"() {
      if (!document.getElementById("search")) await go("#/proxies");
      document.getElementById("search")?.focus();
    },
  };

  // Single keys get in the way of speech input, so they can be switched off.
  const choice = setting("localStorage", "shortcuts");
  const enabled = /** @type {HTMLInputElement} */ (byID("shortcuts"));
  enabled.checked = choice.get() !== "off";
  enabled.addEventListener("change", () => choice.set(enabled.checked ? "on" : "off"));

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.target instanceof Element) || document.querySelector("dialog[open]")) return;
    let action = enabled.checked ? shortcuts[event.key] : undefined;
    if (event.target.matches("main input, main select, main textarea")) {
      action = event.target.id === "search" && event.key === "ArrowDown" ? () => moveFocus(1) : undefined;
    }
    if (!action) return;
    event.preventDefault();
    action();
  });
}

/** @param {number} step */
function moveFocus(step) {
  const rows = [...byID("main").querySelectorAll("a")].filter((link) => link.hasAttribute("data-row"));
  const index = rows.findIndex((row) => row === document.activeElement);
  rows[Math.max(0, index + step)]?.focus();
}

function setUpTheme() {
  const themes = ["auto", "light", "dark"];
  const theme = setting("localStorage", "theme");
  const button = byID("theme");
  /** @param {number} step */
  const advance = (step) => {
    const name = themes[(Math.max(0, themes.indexOf(theme.get())) + step) % themes.length] ?? "auto";
    theme.set(name);
    document.documentElement.dataset.theme = name;
    button.textContent = `Theme: ${name}`;
  };
  button.addEventListener("click", () => advance(1));
  advance(0);
}
