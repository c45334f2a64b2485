// The hosts that are out of service: why, and whose jobs and bookings are on them.

import { h, patch } from "../dom.js";
import { count } from "../format.js";
import { hostTable } from "../host_table.js";
import { keepFresh } from "../live.js";
import { hostsOfNote } from "../map/hosts.js";
import { empty, link, pager, receipt } from "../parts.js";

const AT_ONCE = 200;

export function outages(page) {
  const [total, list] = [h("span.faint"), h("div.stacked")];
  const from = Number(page.query.before) || 0;
  const refresh = keepFresh(page, async () => {
    const out = (await hostsOfNote()).filter(({ health }) => health !== "up");
    // Those that somebody is counting on come first.
    out.sort((a, b) => Boolean(b.uses.length) - Boolean(a.uses.length));
    const next = from + AT_ONCE < out.length ? from + AT_ONCE : null;
    patch(total, count(out.length));
    patch(
      list,
      out.length
        ? hostTable(out.slice(from, from + AT_ONCE), report)
        : empty("Every host is in service", h("a", { href: link("/fleet") }, "Show the map")),
      pager("/fleet/out-of-service", page.query, next, ["First", "Next"]),
    );
  });
  const { element: news, report } = receipt(refresh);
  return [h("div.head", h("h1", "Hosts out of service"), total), h("div.stack", news, list)];
}
