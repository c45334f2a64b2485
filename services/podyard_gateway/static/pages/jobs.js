// The list of jobs.

import { h, patch } from "../dom.js";
import { devices, duration, moment, money, secondsBetween } from "../format.js";
import { keepFresh } from "../live.js";
import { badge, empty, link, options, pager, prose, table } from "../parts.js";
import { search } from "../search.js";
import { session } from "../session.js";

const STATES = [
  "queued",
  "starting",
  "running",
  "succeeded",
  "failed",
  "stopped",
  "timed_out",
  "out_of_credit",
  "lost",
];

export function jobs(page) {
  const list = h("div.stack");
  let { query } = page;
  const refresh = keepFresh(page, async () => {
    const asked = query;
    const found = await search(asked);
    if (asked !== query) return;
    const section = ({ title, meaning, jobs, next }) =>
      h(
        "section",
        { "data-key": meaning },
        found.length > 1 && h("h2.caption", title),
        h("div", { "data-key": "rows" }, rows(jobs)),
        pager("/jobs", { ...query, meaning }, next),
      );
    patch(list, found.length ? found.map(section) : none(query));
  });

  const filter = ({ target }) => {
    query = { ...query, before: null, meaning: null, [target.name]: target.value };
    history.replaceState(null, "", link("/jobs", query));
    refresh();
  };
  const states = Object.fromEntries(STATES.map((state) => [state, state.replaceAll("_", " ")]));
  const hint = "Name, job id, booking id, or label=value";
  const head = h(
    "div.head",
    h("h1", "Jobs"),
    h("input", {
      type: "search",
      name: "q",
      value: query.q,
      maxlength: 255,
      placeholder: hint,
      "aria-label": hint,
      oninput: filter,
    }),
    h(
      "select",
      { name: "state", "aria-label": "State", onchange: filter },
      options({ "": "Any state", ...states }, query.state),
    ),
    h(
      "select",
      { name: "instances", "aria-label": "Kind", onchange: filter },
      options({ "": "Jobs", true: "Groups' instances" }, query.instances),
    ),
  );
  return [head, list];
}

const rows = (found) =>
  table(
    [
      ["Job", "mono", (job) => h("a.row", { href: link(`/jobs/${job.id}`) }, job.id)],
      !session.org && ["Org", "minor", (job) => job.org],
      [
        "Name",
        "name minor",
        (job) => h("bdi", { title: job.name }, job.name ?? h("span.faint", job.task)),
      ],
      ["State", "", (job) => badge(job.state)],
      ["Devices", "", devices],
      ["Submitted", "minor", (job) => moment(job.submitted_at, true)],
      [
        "Ran",
        "number minor",
        (job) => job.started_at && duration(secondsBetween(job.started_at, job.ended_at)),
      ],
      [found[0].currency, "number minor", (job) => money(job.charge)],
      ["Note", "note minor", note],
    ],
    found,
  );

function note(job) {
  const until = job.expected_start && h("b", `Starts by ${moment(job.expected_start)}. `);
  return h(
    "span",
    { title: job.reason },
    until,
    job.reason ?? (job.state === "running" && job.zone),
  );
}

function none({ q, state, instances, before }) {
  if (q || state || instances || before)
    return empty("No job matches", h("a", { href: "#/jobs?" }, "Show all jobs"));
  return empty(
    "No jobs yet",
    h("a", { href: "#/run" }, "Run a sample"),
    prose(", or try `podyard run --help`."),
  );
}
