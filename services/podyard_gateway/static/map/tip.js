// The words that appear beside a device.

import { h, patch } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { nature } from "../hardware.js";
import { kindOf, usesOf } from "./uses.js";

const MOST_OTHERS = 7;

/** `meant` is the use that a click would open. */
export function showTip(tip, { name, block, host, device, meant }, { left, top }) {
  const health = host && host.health !== "up" && h("p.warn", `${host.health}: ${host.reason}`);
  const others = usesOf(host, device).filter((use) => use !== meant);
  const unshown = others.length - MOST_OTHERS;
  patch(
    tip,
    h("b", name, block.gpus > 1 && `, device ${device}`),
    h("p.faint", block.instance_type, " ", nature(block.physical)),
    health,
    meant ? h("div.meant", describe(meant)) : !health && h("p", "Free"),
    others.slice(0, MOST_OTHERS).map(describe),
    unshown > 0 && h("p.faint", `and ${count(unshown)} more`),
  );
  tip.style.left = `${Math.max(8, Math.min(left + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${top + tip.offsetHeight + 30 > innerHeight ? top - tip.offsetHeight - 10 : top + 20}px`;
}

function describe(use) {
  const whole = use.devices.length ? plural(use.devices.length, "device") : "cores";
  const what = use.slice
    ? `slice ${use.slice.shape}`
    : use.share
      ? `${use.share} of a card`
      : whole;
  const from = kindOf(use) === "later" && `from ${moment(use.start)}`;
  const words = [
    use.kind === "instance" && "group instance",
    use.user ? `${use.user}@${use.org}` : use.org,
    what,
    from,
    use.end && `until ${moment(use.end)}`,
  ];
  const title = use.id ? h("code", use.id) : `Another org's ${use.kind}`;
  return h("p", title, h("br"), h("span.faint", words.filter(Boolean).join(", ")));
}
