// Hosts as rows: their health, what is on them, and for the operator, a way to drain or resume each.

import { h } from "./dom.js";
import { drainButton, resumeButton } from "./drains.js";
import { count, devices, fullMoment } from "./format.js";
import { nature } from "./hardware.js";
import { badge, link, prose, table } from "./parts.js";
import { session } from "./session.js";

const MOST_HOLDERS = 4;

/** `report` is given a sentence on each drain or resumption. */
export const hostTable = (hosts, report) =>
  table(
    [
      ["Host", "mono", (host) => host.name],
      ["State", "", (host) => badge(host.health)],
      ["Why", "words", (host) => host.reason && prose(host.reason)],
      ["Devices", "", hardware],
      ["On it", "", holders],
      session.isOperator && ["", "number", (host) => actions(host, report)],
    ],
    hosts,
  );

const hardware = ({ gpu, gpus, physical }) => [
  gpu ? devices({ gpu, count: gpus }) : "processors",
  " ",
  nature(physical),
];

function holders({ uses }) {
  const unshown = uses.length - MOST_HOLDERS;
  return [
    uses.slice(0, MOST_HOLDERS).map(holder),
    unshown > 0 && h("div.faint", `and ${count(unshown)} more`),
  ];
}

function holder({ kind, id, org, start }) {
  const href = kind === "booking" ? link("/bookings") : link(`/jobs/${id}`);
  return h(
    "div",
    id ? h("a", { href }, id) : `Another org's ${kind}`,
    session.isOperator && org && h("span.faint", ` of ${org}`),
    kind === "booking" && h("span.faint", ` from ${fullMoment(start)}`),
  );
}

/** A host that is draining can be drained again, by force. */
function actions({ name, health, withdrawn }, report) {
  const isOut = !["up", "down"].includes(health) || withdrawn.length > 0;
  return [
    health !== "drained" && drainButton(name, report),
    " ",
    isOut && resumeButton(name, report),
  ];
}
