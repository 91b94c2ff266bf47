// Light or dark: the system's choice, unless this browser was told otherwise.

const THEME = "hermesd.theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

/** Switches to the other theme. Coming back to the system's own follows the system again. */
export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (other === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
  applyTheme();
}
