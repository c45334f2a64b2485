// The fleet as a map: zones, and in each its blocks.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { count, plural } from "../format.js";
import { keepFresh } from "../live.js";
import { BlockView } from "../map/block.js";
import { hostsOfNote } from "../map/hosts.js";
import { isSmall } from "../map/layout.js";
import { empty, figure, link, prose } from "../parts.js";
import { session } from "../session.js";

export function fleet(page) {
  const [totals, zones, tip] = [h("div.figures"), h("div.zones"), h("div.tip", { role: "status" })];
  const nature = h("span.faint");
  let views = [];
  let drawn, marked;

  async function draw() {
    const [{ blocks }, hosts] = await Promise.all([get("/fleet"), hostsOfNote()]);
    const real = blocks.filter((block) => block.physical).length;
    nature.textContent = !real
      ? "Simulated devices"
      : real < blocks.length
        ? "Real and simulated devices"
        : "Real devices";
    const width = zones.clientWidth;
    if (drawn !== (drawn = JSON.stringify([blocks, width]))) {
      const room = { width, isAmple: isSmall(blocks) };
      views = blocks.map((block) => new BlockView(block, room, tip, mark));
      zones.replaceChildren(...byZone(views));
      patch(tip);
    }
    const byBlock = Map.groupBy(hosts, ({ name }) => name.split("/")[0]);
    for (const view of views) view.show(byBlock.get(view.block.name) ?? []);
    patch(totals, summary(views));
  }

  /** Bring out all of one job, in whichever blocks it lies. */
  function mark(holder) {
    if (marked !== (marked = holder)) for (const view of views) view.mark(holder);
  }

  const refresh = keepFresh(page, draw);
  const { signal } = page;
  addEventListener("resize", refresh, { signal });
  addEventListener("themechange", () => views.forEach((view) => view.paint()), { signal });
  return [
    h(
      "div.head",
      h("h1", "Fleet"),
      nature,
      h("span.spring"),
      legend(),
    ),
    totals,
    zones,
    tip,
  ];
}

const sum = (views, of) => views.reduce((total, view) => total + of(view), 0);

function byZone(views) {
  if (!views.length)
    return [
      empty(
        "No hosts are open to you",
        prose("The operator adds some with `podyard up --fleet FILE`."),
      ),
    ];
  const zones = [...Map.groupBy(views, (view) => view.block.zone)];
  const size = ([, members]) => sum(members, (view) => view.devices);
  const isLarge = (zone) => size(zone) > 400;
  const hasReal = ([, members]) => members.some((view) => view.block.physical);
  return zones
    .sort((a, b) => hasReal(b) - hasReal(a) || isLarge(b) - isLarge(a) || a[0].localeCompare(b[0]))
    .map((zone) =>
      h(
        isLarge(zone) ? "section.zone.large" : "section.zone",
        h("h2", zone[0], h("small", plural(size(zone), "device"))),
        h(
          "div.blocks",
          zone[1]
            .sort((a, b) => b.block.physical - a.block.physical || a.height - b.height)
            .map((view) => view.element),
        ),
      ),
    );
}

function summary(views) {
  const [devices, used] = [
    sum(views, (view) => view.devices),
    sum(views, (view) => view.tally.used),
  ];
  const out = sum(views, (view) => view.tally.out);
  const of = (kind) => new Set(views.flatMap((view) => [...view.tally[kind]])).size;
  return [
    figure(
      "Devices",
      count(devices),
      `on ${plural(
        sum(views, (view) => view.hostCount),
        "host",
      )}`,
    ),
    figure(
      "In use",
      `${devices ? Math.round((100 * used) / devices) : 0}%`,
      plural(Math.round(used), "device"),
    ),
    figure("Jobs", count(of("job")), `and ${plural(of("instance"), "group instance")}`),
    figure("Bookings", count(of("booking")), "running or to come"),
    figure(
      "Out of service",
      count(out),
      out === 1 ? "host" : "hosts",
      out > 0 && link("/fleet/out-of-service"),
    ),
  ];
}

function legend() {
  const kinds = {
    free: "Free",
    job: session.org ? "Your org's job" : "Job",
    other: session.org && "Another org",
    instance: "Group",
    booking: "Booked",
    later: "Booked later",
    drained: "Drained",
    down: "Down",
  };
  const entries = Object.entries(kinds).filter(([, title]) => title);
  return h(
    "ul.legend",
    entries.map(([kind, title]) => h("li", { "data-kind": kind }, title)),
  );
}
