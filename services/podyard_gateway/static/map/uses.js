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
