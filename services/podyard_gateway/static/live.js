// Keeping a page up to date for as long as it is shown.

import { feed, pause } from "./feed.js";

const IDLE_MS = 4000;
const LEAST_REST_MS = 300;

/**
 * Call `refresh` now, when the feed says so, and now and then for what the feed does not carry.
 * It rests five times as long as it worked, so that a slow yard is asked less often.
 * Returns a function that asks for a refresh at once.
 */
export function keepFresh({ signal, fail }, refresh) {
  let due, wake;
  let hurry = () => {};
  const hint = () => {
    due = true;
    wake?.();
  };
  feed.addEventListener("changed", hint, { signal });
  document.addEventListener("visibilitychange", hint, { signal });

  (async () => {
    for (let first = true; !signal.aborted; first = false) {
      const began = performance.now();
      const hurried = new Promise((resolve) => (hurry = resolve));
      due = false;
      if (first || !document.hidden) await refresh().then(() => fail(null), fail);
      const restMs = Math.min(5 * (performance.now() - began), IDLE_MS);
      await Promise.race([pause(Math.max(restMs, LEAST_REST_MS)), hurried]);
      if (!due) await Promise.race([pause(IDLE_MS), new Promise((resolve) => (wake = resolve))]);
    }
  })();

  return () => {
    hint();
    hurry();
  };
}
