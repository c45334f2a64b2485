// The hosts that are out of service: why, and whose jobs and bookings are on them.

import { h, patch } from "../dom.js";
import { count, fullMoment } from "../format.js";
import { keepFresh } from "../live.js";
import { hostsOfNote } from "../map/hosts.js";
import { badge, empty, link, pager, prose, table } from "../parts.js";

const AT_ONCE = 200;

export function outages(page) {
  const [total, list] = [h("span.faint"), h("div.stacked")];
  const from = Number(page.query.before) || 0;
  keepFresh(page, async () => {
    const out = (await hostsOfNote()).filter(({ health }) => health !== "up");
    // Those that somebody is counting on come first.
    out.sort((a, b) => Boolean(b.uses.length) - Boolean(a.uses.length));
    const next = from + AT_ONCE < out.length ? from + AT_ONCE : null;
    patch(total, count(out.length));
    patch(
      list,
      out.length
        ? table(COLUMNS, out.slice(from, from + AT_ONCE))
        : empty("Every host is in service", h("a", { href: link("/fleet") }, "Show the map")),
      pager("/fleet/out-of-service", page.query, next, ["First", "Next"]),
    );
  });
  return [h("div.head", h("h1", "Hosts out of service"), total), list];
}

const COLUMNS = [
  ["Host", "mono", (host) => host.name],
  ["State", "", (host) => badge(host.health)],
  ["Why", "words", (host) => prose(host.reason ?? "")],
  ["On it", "", (host) => host.uses.map(holder)],
];

function holder({ kind, id, start }) {
  const href = kind === "booking" ? link("/bookings") : link(`/jobs/${id}`);
  const title = id ? h("a", { href }, id) : `Another org's ${kind}`;
  return h("div", title, kind === "booking" && h("span.faint", ` from ${fullMoment(start)}`));
}
