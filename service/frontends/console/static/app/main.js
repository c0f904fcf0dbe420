// Starts the console, and shows the page that the address names.
import { button, fill, h } from "../dom.js";
import { count } from "../format.js";
import { read } from "./api.js";
import { modelPage } from "./models/model.js";
import { modelsPage } from "./models/models.js";
import { offerThemes } from "./theme.js";
import { uploadPage } from "./deploying/upload.js";
import { problem, working } from "./widgets.js";

const main = document.querySelector("main");

offerThemes(document.getElementById("theme"));
start();

async function start() {
  let system, options;
  fill(main, working("Asking the server"));
  try {
    [system, options] = await Promise.all([read("api/v1/system"), read("console/options.json")]);
  } catch (error) {
    return fill(main, problem(error.message), h("p", button("Try again", start)));
  }
  const machine = document.getElementById("machine");
  fill(machine, describe(system)).title = system.advice ?? "";

  // It is made once, so that its files and its report outlast a visit elsewhere.
  const upload = uploadPage(system, options);
  let visit = new AbortController();
  const show = () => {
    visit.abort();
    visit = new AbortController();
    const [, page, name, version] = location.hash.split("/");
    const isModels = page === "models";
    if (!isModels) fill(main, upload);
    else fill(main, name ? modelPage(name, version, visit.signal) : modelsPage(visit.signal));
    document.title = `${isModels ? name || "Models" : "Check or deploy"} · tensorgate`;
    for (const link of document.querySelectorAll(".top nav a")) {
      link.setAttribute(
        "aria-current",
        link.hash === (isModels ? "#/models" : "#/") ? "page" : "false",
      );
    }
  };
  addEventListener("hashchange", () => {
    show();
    main.focus({ preventScroll: true });
  });
  show();
}

function describe({ version, devices, dla_cores, backends }) {
  const parts = [
    devices[0]?.name ?? "No GPU",
    dla_cores && count(dla_cores, "DLA core"),
    backends[0],
    `v${version}`,
  ];
  return parts.filter(Boolean).join(" · ");
}
