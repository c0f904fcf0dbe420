// Starts the page that `check --html` writes.
import { fill } from "./dom.js";
import { reportView } from "./report/view.js";

const report = JSON.parse(document.getElementById("report").textContent);
fill(document.querySelector("main"), reportView(report, document.title));
