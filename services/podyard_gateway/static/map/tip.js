// The words that appear beside a host.

import { h, patch } from "../dom.js";
import { moment, plural } from "../format.js";
import { kindOf } from "./uses.js";

export function showTip(tip, name, block, host, { left, top }) {
  const health = host && host.health !== "up" && h("p.warn", `${host.health}: ${host.reason}`);
  const uses = host?.uses.slice(0, 8).map(describe) ?? [];
  patch(
    tip,
    h("b", name),
    h("p.faint", block.instance_type),
    health,
    uses.length || health ? uses : h("p", "Free"),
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
    use.org,
    what,
    from,
    use.end && `until ${moment(use.end)}`,
  ];
  const title = use.id ? h("code", use.id) : `Another org's ${use.kind}`;
  return h("p", title, h("br"), h("span.faint", words.filter(Boolean).join(", ")));
}
