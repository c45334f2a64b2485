// What a host's uses mean for each of its devices.

const ORDER = ["later", "booking", "instance", "job"];

/** Another org's use has no id, but all its hosts report the same times. */
export const holderOf = (use) => use.id ?? `${use.kind} ${use.start} ${use.end}`;

export const kindOf = (use) =>
  use.kind === "booking" && Date.parse(use.start) > Date.now() ? "later" : use.kind;

/** A device's uses from the bottom up: a job lies on top of the booking or group that it is in. */
export const usesOf = (host, device) =>
  (host?.uses ?? [])
    .filter((use) => !host.gpus || use.devices.includes(device))
    .sort((a, b) => ORDER.indexOf(kindOf(a)) - ORDER.indexOf(kindOf(b)));

/** Each use of a device, with the part of its square that it fills: `from` and `to`, upwards. */
export function bandsOf(host, device) {
  let filled = 0;
  return usesOf(host, device).map((use) => {
    const share = use.share ?? 1;
    const to = Math.min(share < 1 && use.kind === "job" ? (filled += share) : share, 1);
    return { use, from: to - share, to };
  });
}

/**
 * The use that is meant by pointing at a device, `height` of the way up its square. A share is only
 * a few pixels high, so it is the nearest job that can be opened, or else whatever lies on top.
 */
export function useAt(host, device, height) {
  const bands = bandsOf(host, device);
  const distance = ({ from, to }) => Math.max(from - height, height - to, 0);
  const jobs = bands.filter(({ use }) => use.id && use.kind === "job");
  return (jobs.sort((a, b) => distance(a) - distance(b))[0] ?? bands.at(-1))?.use;
}

/** How many devices are taken, how many hosts are out of service, and the holders of each kind. */
export function tallyOf(hosts) {
  const tally = { used: 0, out: 0, job: new Set(), instance: new Set(), booking: new Set() };
  for (const host of hosts) {
    const taken = new Map();
    tally.out += host.health !== "up";
    for (const use of host.uses) {
      tally[use.kind].add(holderOf(use));
      if (kindOf(use) === "later") continue;
      for (const device of use.devices)
        taken.set(device, (taken.get(device) ?? 0) + (use.share ?? 1));
    }
    for (const share of taken.values()) tally.used += Math.min(share, 1);
  }
  return tally;
}
