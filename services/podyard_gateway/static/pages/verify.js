// Drop a pulled folder, or a certificate and its files, and see the verdict of `podyard verify`.

import { h, patch } from "../dom.js";
import { prose } from "../parts.js";
import { failureView, verifiedView } from "../verify/report.js";
import { select, verifySelection } from "../verify/selection.js";
import { droppedTree, pickedTree } from "../verify/tree.js";

const ADVICE =
  "`podyard pull` writes the folder. After a certificate, add its files together or one at a " +
  "time. They are checked in this browser, and only certificates are sent to the yard.";

export function verify({ signal: left }) {
  const result = h("section.card.report", { "aria-live": "polite" });
  const clear = h("button", { hidden: true, onclick: startOver }, "Start over");
  let selection = Promise.resolve(null);
  let latest = new AbortController();

  async function check(tree) {
    latest.abort();
    latest = new AbortController();
    const signal = AbortSignal.any([left, latest.signal]);
    const onProgress = (what) => {
      signal.throwIfAborted();
      patch(result, h("p.faint.progress", `Checking ${what}…`));
    };
    onProgress("what you gave");
    result.ariaBusy = "true";
    clear.hidden = false;
    // Each drop builds on the one before, however soon after it comes.
    const selected = Promise.all([selection, tree]).then(([before, now]) => select(before, now));
    selection = selected.catch(() => null);
    const view = await selected
      .then((chosen) => verifySelection(chosen, onProgress))
      .then(verifiedView)
      .catch(failureView);
    if (signal.aborted) return;
    latest.abort(); // After one file fails to be read, others may still be under way.
    result.replaceChildren(view);
    result.ariaBusy = "false";
  }

  function startOver() {
    latest.abort();
    selection = Promise.resolve(null);
    result.replaceChildren();
    clear.hidden = true;
  }

  const zone = h(
    "div.drop.chooser",
    h("b", "Drop a job's folder or its certificate here"),
    h("span", prose(ADVICE)),
    h(
      "div.choices",
      picker("Choose a folder", { webkitdirectory: true }, check),
      picker("Choose files", { multiple: true }, check),
      clear,
    ),
  );
  const drag = (event) => {
    event.preventDefault();
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop" && event.dataTransfer.files.length) {
      check(droppedTree(event.dataTransfer));
    }
  };
  for (const kind of ["dragover", "dragleave", "drop"]) {
    addEventListener(kind, drag, { signal: left });
  }
  return [h("div.slim.stack", h("div.head", h("h1", "Verify a job's results")), zone, result)];
}

function picker(label, kind, check) {
  const onchange = () => {
    if (input.files.length) check(pickedTree([...input.files]));
    input.value = "";
  };
  const input = h("input", { type: "file", hidden: true, onchange, ...kind });
  return [h("button", { onclick: () => input.click() }, label), input];
}
