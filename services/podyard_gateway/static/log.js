// The end of an attempt's log as it is written, with stderr marked.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { pause } from "./feed.js";

const KEPT = 256 * 1024;
const MOST_SPANS = 5000;
const POLL_MS = 400;
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;
const PAST_THE_END = Number.MAX_SAFE_INTEGER;
/** It may have written nothing, or what it wrote may have been lost, as in a restore. */
const NO_LOG = "The yard has no log of this attempt.";

export function logView(path, query, left) {
  const text = h("pre.log", { tabindex: 0, "aria-label": "Log" });
  const status = h("p.faint");
  const stopping = new AbortController();
  const signal = AbortSignal.any([left, stopping.signal]);
  const read = (offset) => get(`${path}/log`, { ...query, offset, as_written: true });
  let decoders, offset, cut, kept;

  /** Begin, or begin again, near the end of a log of `size` bytes. */
  function skipToEnd(size) {
    decoders = { out: new TextDecoder(), err: new TextDecoder() };
    offset = Math.max(0, size - KEPT);
    cut = offset > 0;
    kept = 0;
  }

  /** A carriage return starts its line again, as progress bars expect. */
  function write(stream, bytes) {
    let added = decoders[stream].decode(bytes, { stream: true });
    if (!added) return;
    let last = text.lastChild;
    if (
      last?.className === stream &&
      (last.textContent.length < 4096 || !last.textContent.endsWith("\n"))
    ) {
      kept -= last.textContent.length;
      added = last.textContent + added;
    } else {
      text.append((last = h("span", { class: stream })));
    }
    const lines = added.replace(ESCAPES, "").replaceAll("\r\n", "\n").split("\n");
    last.textContent = lines
      .map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1))
      .join("\n");
    kept += last.textContent.length;
  }

  /** Drop at least `letters` from the start, and up to the end of a line if one is near. */
  function dropFirst(letters) {
    const first = text.firstChild;
    const whole = first.textContent;
    const toLineEnd = whole.slice(letters - 1, letters + 1000).indexOf("\n");
    const rest = whole.slice(letters + Math.max(0, toLineEnd));
    if (rest) first.textContent = rest;
    else first.remove();
    kept -= whole.length - rest.length;
    cut = true;
  }

  function add({ data, stderr, next }) {
    const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 24;
    const hasSkipped = cut && !kept;
    if (hasSkipped) text.replaceChildren();
    let at = 0;
    for (const [start, end] of stderr) {
      write("out", bytes.subarray(at, start));
      write("err", bytes.subarray(start, (at = end)));
    }
    write("out", bytes.subarray(at));
    if (hasSkipped && kept) dropFirst(1);
    for (let spans = text.childNodes.length; spans > MOST_SPANS; spans--) dropFirst(Infinity);
    while (kept > KEPT) dropFirst(kept - KEPT);
    if (atEnd) text.scrollTop = text.scrollHeight;
    offset = next ?? offset + bytes.length;
  }

  (async () => {
    while (!signal.aborted) {
      try {
        if (offset === undefined) skipToEnd((await read(PAST_THE_END)).size ?? 0);
        const page = await read(offset);
        add(page);
        if (cut) patch(status, "Only the end is shown. When the job ends, job.log has the rest.");
        else patch(status, offset ? null : page.end ? NO_LOG : "Nothing yet.");
        if (page.end) return;
        if (page.size > offset + KEPT) skipToEnd(page.size);
        else if (page.data && page.size > offset) continue;
        await pause(document.hidden ? 10 * POLL_MS : POLL_MS);
      } catch (error) {
        if (!error.passes) return patch(status, error.message);
        await pause(5 * POLL_MS);
      }
    }
  })();

  return { element: h("div", text, status), stop: () => stopping.abort() };
}
