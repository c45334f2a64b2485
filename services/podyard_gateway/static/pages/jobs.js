// The list of jobs.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { devices, duration, moment, money, secondsBetween } from "../format.js";
import { keepFresh } from "../live.js";
import { badge, empty, link, options, pager, prose, table } from "../parts.js";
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
const JOB_ID = /^job-[0-9a-z]{10}(_[0-9]+)?$/;

export function jobs(page) {
  const list = h("div");
  let { query } = page;
  const refresh = keepFresh(page, async () => {
    const asked = query;
    const found = await find(asked);
    if (asked !== query) return;
    patch(
      list,
      found.jobs.length ? rows(found.jobs) : none(query),
      pager("/jobs", query, found.next),
    );
  });

  const filter = ({ target }) => {
    query = { ...query, before: null, [target.name]: target.value };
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

async function find({ q = "", state, instances, before }) {
  if (JOB_ID.test(q.trim())) {
    const absent = (error) => (error.code === "not_found" ? [] : Promise.reject(error));
    return { jobs: await get(`/jobs/${q.trim()}`).then((job) => [job], absent), next: null };
  }
  const asked = { state, instances, limit: 50 };
  const name = [];
  for (const word of q.split(/\s+/).filter(Boolean)) {
    const [, key, value] = word.match(/^([^=]+)=(.+)$/) ?? [];
    if (key) asked[`labels[${key}]`] = value;
    else if (/^booking-[0-9a-z]{10}$/.test(word)) asked.booking = word;
    else name.push(word);
  }
  // One request searches only so far back, and may come back with nothing but where to go on.
  let found = { jobs: [], next: before };
  do found = await get("/jobs", { ...asked, name: name.join(" "), before: found.next });
  while (!found.jobs.length && found.next !== null);
  return found;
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
