// The connection to the yard's live feed, which mends itself. `changed` is a hint to ask again.

import { request } from "./api.js";

const SILENCE_MS = 10_000;

export const feed = Object.assign(new EventTarget(), { lost: false });

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A hidden tab lets go, because a browser opens only six connections to a server. */
export async function listen(signal) {
  for (let waitMs = 250; !signal.aborted; waitMs = Math.min(2 * waitMs, 3000)) {
    if (!document.hidden) {
      await hear(signal, () => (waitMs = 250)).catch(() => {});
      if (!signal.aborted && !document.hidden) setLost(true);
    }
    await pause(waitMs);
  }
}

async function hear(signal, onHeard) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), SILENCE_MS);
  const response = await request(
    "/events",
    {},
    { signal: AbortSignal.any([signal, silence.signal]) },
  );
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  while (!document.hidden) {
    const { done, value } = await reader.read();
    if (done) return;
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), SILENCE_MS);
    onHeard();
    if (setLost(false) || value.includes("data:")) feed.dispatchEvent(new Event("changed"));
  }
  silence.abort();
}

/** Whether that is news. */
function setLost(lost) {
  if (feed.lost === lost) return false;
  feed.lost = lost;
  return feed.dispatchEvent(new Event("status"));
}
