// For the operator: every host, to drain or to resume.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { drainButton, resumeButton } from "../drains.js";
import { count } from "../format.js";
import { hostTable } from "../host_table.js";
import { keepFresh } from "../live.js";
import { empty, link, onlyForTheOperator, options, pager, receipt } from "../parts.js";

const AT_ONCE = 100;

export function hosts(page) {
  const refused = onlyForTheOperator("drain and resume hosts");
  if (refused) return [refused];

  const [total, list] = [h("span.faint"), h("div.stacked")];
  let { query } = page;
  const refresh = keepFresh(page, async () => {
    const asked = query;
    const found = await get("/hosts", {
      org: null,
      hosts: globOf(asked.q?.trim()),
      idle: !asked.busy,
      offset: asked.before,
      limit: AT_ONCE,
    });
    if (asked !== query) return;
    patch(total, count(found.total));
    patch(
      list,
      found.hosts.length ? hostTable(found.hosts, report) : empty("No host matches"),
      pager("/hosts", query, found.next, ["First", "Next"]),
    );
  });
  const { element: news, report } = receipt(refresh);

  const filter = ({ target }) => {
    query = { ...query, before: null, [target.name]: target.value };
    history.replaceState(null, "", link("/hosts", query));
    refresh();
  };
  const hint = "Part of a name, or a glob";
  const head = h(
    "div.head",
    h("h1", "Hosts"),
    total,
    h("input", {
      type: "search",
      name: "q",
      value: query.q,
      maxlength: 250,
      placeholder: hint,
      "aria-label": hint,
      oninput: filter,
    }),
    h(
      "select",
      { name: "busy", "aria-label": "Which", onchange: filter },
      options({ "": "All hosts", true: "In use or out of service" }, query.busy),
    ),
    h("div.send", drainButton(null, report), resumeButton(null, report)),
  );
  return [head, h("div.stack", news, list)];
}

const globOf = (typed = "") => (/[*?[]/.test(typed) ? typed : `*${typed}*`);
