// Keeps a page's records fresh, and says when they are not.
import { read, readIfThere } from "../api.js";
import { refill } from "../refill.js";
import { notice, problem, working } from "../widgets.js";

const REFRESH_MS = 3000;
const SILENT = "The server has not answered for some seconds, so this page may be out of date.";

/**
 * Call `show(record, usage)` now and every few seconds, with null for a record that is gone.
 * Return a way to do so at once.
 */
export function watch(path, outages, signal, show) {
  let [latest, isWaiting] = [0, false];
  async function refresh(quiet = false) {
    const turn = ++latest;
    isWaiting = true;
    try {
      const asked = [readIfThere(path, { signal, quiet }), read("api/v1/usage", { signal, quiet })];
      const [record, usage] = await Promise.all(asked);
      if (turn !== latest) return;
      refill(outages);
      show(record, usage);
    } catch (error) {
      if (turn === latest) refill(outages, problem(error.message));
    } finally {
      if (turn === latest) isWaiting = false;
    }
  }
  const poll = () => isWaiting || document.hidden || refresh(true);
  let lastSeen = null;
  const timer = setInterval(() => {
    if (isWaiting && lastSeen === latest) refill(outages, notice(SILENT));
    poll();
    lastSeen = latest;
  }, REFRESH_MS);
  document.addEventListener("visibilitychange", poll, { signal });
  signal.addEventListener("abort", () => clearInterval(timer));
  refill(outages, working("Asking the server"));
  refresh();
  return refresh;
}
