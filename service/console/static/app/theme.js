// Light or dark: as the system is, until the user chooses.

const STORED = "tensorgate-theme";

export function isDark() {
  const chosen = localStorage.getItem(STORED);
  return chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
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
  apply();
}
