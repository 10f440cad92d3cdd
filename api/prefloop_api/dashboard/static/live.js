// Keeping a page current.

/**
 * Run `refresh` now, and then every `seconds` while the page is open and in view. The first run's error is thrown,
 * and later ones go to the banner. Returns a function that refreshes at once; runs never overlap.
 */
export async function keepFresh(signal, refresh, seconds = () => 2) {
  await refresh();
  const banner = document.getElementById("offline");
  let timer;
  let running = Promise.resolve();

  async function run() {
    clearTimeout(timer);
    if (signal.aborted) return;
    try {
      await refresh();
      banner.textContent = "";
    } catch (error) {
      if (!signal.aborted) banner.textContent = `${error.message} This page may be out of date; trying again.`;
      if (error.status === undefined) reportError(error);
    }
    schedule();
  }

  const now = () => (running = running.then(run));
  const schedule = () => (timer = setTimeout(() => document.hidden || now(), seconds() * 1000));
  document.addEventListener("visibilitychange", () => document.hidden || now(), { signal });
  schedule();
  return now;
}
