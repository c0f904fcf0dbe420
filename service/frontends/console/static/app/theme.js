// Light or dark: as the system is, until the user chooses.

const STORED = "tensorgate-theme";
const SYSTEM_IS_DARK = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  const chosen = localStorage.getItem(STORED);
  return chosen ? chosen === "dark" : SYSTEM_IS_DARK.matches;
}

export function offerThemes(button) {
  const apply = () => {
    document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? "";
    button.textContent = isDark() ? "Light theme" : "Dark theme";
  };
  button.addEventListener("click", () => {
    localStorage.setItem(STORED, isDark() ? "light" : "dark");
    apply();
  });
  SYSTEM_IS_DARK.addEventListener("change", apply);
  apply();
}
