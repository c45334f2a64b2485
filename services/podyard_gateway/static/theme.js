// Light or dark: the system's, until the user chooses.

const KEY = "podyard.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

function apply() {
  const theme = localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  dispatchEvent(new Event("themechange"));
}

export function toggleTheme() {
  const dark = document.documentElement.dataset.theme !== "dark";
  if (dark === system.matches) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, dark ? "dark" : "light");
  apply();
}

system.addEventListener("change", apply);
apply();
