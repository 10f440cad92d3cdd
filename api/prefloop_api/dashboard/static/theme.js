// Light or dark: the system's choice, until the person makes their own.

import { h } from "./dom.js";

const STORED = "prefloop.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

const current = () => localStorage.getItem(STORED) ?? (systemIsDark.matches ? "dark" : "light");

function apply() {
  document.documentElement.dataset.theme = current();
  dispatchEvent(new Event("themechange"));
}

export function followTheme() {
  systemIsDark.addEventListener("change", apply);
  apply();
}

export function themeButton() {
  const label = "Switch between light and dark";
  const onclick = () => {
    localStorage.setItem(STORED, current() === "dark" ? "light" : "dark");
    apply();
  };
  return h("button.quiet.theme", { onclick, "aria-label": label, title: label });
}
