// The caps on an org and on its users, each beside its use.

import { h } from "./dom.js";
import { count, duration, money } from "./format.js";
import { card, prose, table } from "./parts.js";
import { session } from "./session.js";

export function quotasCard({ org, user, currency, org_quota, user_quota, others }) {
  // The operator acts as an admin, but is no user of the org.
  const own = user_quota && !session.isOperator ? { [user]: user_quota } : {};
  const { default: byDefault, ...users } = { ...own, ...others };
  const caps = [
    ...capsOf(`All of ${org}`, org_quota, currency),
    ...(byDefault ? capsOf("Each user, by default", byDefault, currency, false) : []),
    ...Object.entries(users).flatMap(([name, quota]) => capsOf(name, quota, currency)),
  ];
  const none = h("p.faint", prose("There are no caps. `podyard quota --help` tells of them."));
  return card("Quotas", caps.length ? h("div.stacked", table(COLUMNS, caps)) : none);
}

const COLUMNS = [
  ["Who", "", (cap) => h("b", cap.holder)],
  ["Cap on", "", (cap) => cap.what],
  ["Use", "", (cap) => cap.words],
  ["", "words", ({ what, used, most }) => used !== undefined && meter(what, used, most)],
];

const meter = (label, value, max) =>
  h("meter", { value, max, high: 0.9 * max, optimum: 0, "aria-label": label });

function capsOf(holder, quota, currency, hasUse = true) {
  const cap = (what, used, most, spell) =>
    hasUse
      ? { holder, what, used, most, words: `${spell(used)} of ${spell(most)}` }
      : { holder, what, words: `up to ${spell(most)}` };
  const caps = Object.entries(quota.devices).map(([type, most]) =>
    cap(`${type} devices`, quota.devices_in_use[type] ?? 0, most, count),
  );
  if (quota.monthly !== null) {
    const used = Number(quota.spent) + Number(quota.held);
    caps.push(cap(`${currency} this month, spent or held`, used, Number(quota.monthly), money));
  }
  if (quota.longest_s !== null)
    caps.push({ holder, what: "a job's limit", words: `up to ${duration(quota.longest_s)}` });
  return caps;
}
