// The operator's buttons that take hosts out of service, and put them back.

import { post } from "./api.js";
import { actionButton, formDialog } from "./dialog.js";
import { h } from "./dom.js";
import { hosts } from "./format.js";
import { field } from "./parts.js";

/** Each is for the host `name`, or with none, asks which hosts. */
export function drainButton(name, report) {
  async function drain({ patterns, reason, force }) {
    const request = { patterns: words(patterns), reason: reason || null, force: Boolean(force) };
    const drained = Object.keys((await post("/hosts/drain", request)).hosts);
    const running = force ? "is ended, to run again elsewhere if it can" : "may finish";
    report(`Drained ${hosts(drained)}. What runs there ${running}.`);
  }
  const onclick = () =>
    formDialog(
      "Drain hosts",
      "Drain",
      drain,
      h("p", "They take no more jobs. Bookings that have not begun are moved, if they can be."),
      hostsField(name),
      field(
        "Reason",
        h("input", { name: "reason", maxlength: 255, autofocus: Boolean(name) }),
        "Optional. Users see it too.",
      ),
      h(
        "label.check",
        h("input", { type: "checkbox", name: "force" }),
        "End their jobs now, at no charge, and queue them again",
      ),
    );
  return h("button", { onclick, "aria-label": name && `Drain ${name}` }, "Drain…");
}

export function resumeButton(name, report) {
  async function resume({ patterns }) {
    const resumed = Object.keys((await post("/hosts/resume", { patterns: words(patterns) })).hosts);
    report(resumed.length ? `Resumed ${hosts(resumed)}.` : "None of those hosts was out of service.");
  }
  if (name)
    return actionButton("Resume", () => resume({ patterns: name }), {
      "aria-label": `Resume ${name}`,
    });
  const onclick = () => formDialog("Resume hosts", "Resume", resume, hostsField());
  return h("button", { onclick }, "Resume…");
}

const words = (typed) => typed.match(/[^\s,]+/g) ?? [];

const hostsField = (value) =>
  field(
    "Hosts",
    h("input", { name: "patterns", value, required: true, pattern: ".*[^\\s,].*" }),
    "Hosts, sub-blocks, blocks or globs, such as lab/0/1 or syd-l4-*.",
  );
