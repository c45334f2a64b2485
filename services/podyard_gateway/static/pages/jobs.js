// The list of jobs.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { count, duration, moment, money, secondsBetween } from "../format.js";
import { hardware } from "../hardware.js";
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
const OPENED_JOBS = 20;

export function jobs(page) {
  const list = h("div.stack.stacked");
  const opened = new Set();
  let { query } = page;
  const refresh = keepFresh(page, async () => {
    const asked = query;
    const sections = await Promise.all((await search(asked)).map(section));
    if (asked === query) patch(list, sections.length ? sections : none(query));
  });

  async function section({ title, meaning, jobs, next }, _, all) {
    const shown = await Promise.all(jobs.map((job) => (opened.has(job.id) ? open(job) : job)));
    return h(
      "section",
      { "data-key": meaning },
      all.length > 1 && h("h2.caption", title),
      h("div", { "data-key": "rows" }, rows(shown.flat(), opener)),
      pager("/jobs", { ...query, meaning }, next, query.array && ["First", "Next"]),
    );
  }

  function opener({ id, size }) {
    const onclick = () => {
      if (!opened.delete(id)) opened.add(id);
      refresh();
    };
    const state = { "aria-expanded": String(opened.has(id)), "aria-label": `The jobs of ${id}` };
    return h("button.opener", { onclick, ...state }, count(size));
  }

  const filter = ({ target }) => {
    query = { ...query, before: null, meaning: null, [target.name]: target.value };
    history.replaceState(null, "", link("/jobs", query));
    refresh();
  };
  const states = Object.fromEntries(STATES.map((state) => [state, state.replaceAll("_", " ")]));
  const hint = "Name, job id, booking id, or label=value";
  const head = h(
    "div.head",
    h("h1", query.array ? `The jobs of ${query.array}` : "Jobs"),
    h("input", {
      type: "search",
      name: "q",
      value: query.q,
      maxlength: 255,
      hidden: Boolean(query.array),
      placeholder: hint,
      "aria-label": hint,
      oninput: filter,
    }),
    h(
      "select",
      { name: "user", "aria-label": "Whose", hidden: Boolean(query.array), onchange: filter },
      whose(query.user),
    ),
    h(
      "select",
      { name: "state", "aria-label": "State", onchange: filter },
      options({ "": "Any state", ...states }, query.state),
    ),
    h(
      "select",
      { name: "instances", "aria-label": "Kind", hidden: Boolean(query.array), onchange: filter },
      options({ "": "Jobs", true: "Groups' instances" }, query.instances),
    ),
  );
  return [head, list];
}

/** The address may name any user. */
function whose(chosen = "") {
  const choices = new Map([["", "Any user"]]).set(session.me.user, "Only mine");
  if (!choices.has(chosen)) choices.set(chosen, `By ${chosen}`);
  return options(Object.fromEntries(choices), chosen);
}

/** An array's row, and under it those of its first jobs. */
async function open(array) {
  const { jobs } = await get("/jobs", { org: array.org, array: array.id, limit: OPENED_JOBS });
  return [{ ...array, hasMore: jobs.length < array.size }, ...jobs];
}

const rows = (found, opener) =>
  table(
    [
      ["Job", "mono", (job) => identity(job, opener)],
      !session.org && ["Org", "", (job) => job.org],
      ["User", "", (job) => job.user],
      [
        "Name",
        "name",
        (job) => h("bdi", { title: job.name }, job.name ?? h("span.faint", job.task)),
      ],
      ["State", "", (job) => badge(job.state)],
      ["Devices", "", hardware],
      ["Submitted", "minor", (job) => moment(job.submitted_at, true)],
      [
        "Ran",
        "number minor",
        (job) => job.started_at && duration(secondsBetween(job.started_at, job.ended_at)),
      ],
      [found[0].currency, "number minor", (job) => money(job.charge)],
      ["Note", "note", note],
    ],
    found,
  );

const identity = (job, opener) => [
  h(job.array ? "a.row.inner" : "a.row", { href: link(`/jobs/${job.id}`) }, job.id),
  job.size && opener(job),
  job.hasMore && h("a.all", { href: link("/jobs", { array: job.id }) }, "List all"),
];

function note(job) {
  const until = job.expected_start && h("b", `Starts by ${moment(job.expected_start)}. `);
  const tally = Object.entries(job.states ?? {}).map(
    ([state, jobs]) => `${count(jobs)} ${state.replaceAll("_", " ")}`,
  );
  return h(
    "span",
    { title: job.reason },
    job.states && h("b", `${tally.join(", ")}. `),
    until,
    job.reason ?? (job.state === "running" && h("span.minor", job.zone)),
  );
}

function none({ q, state, user, instances, before }) {
  if (q || state || user || instances || before)
    return empty("No job matches", h("a", { href: "#/jobs?" }, "Show all jobs"));
  return empty(
    "No jobs yet",
    h("a", { href: "#/run" }, "Run a sample"),
    prose(", or try `podyard run --help`."),
  );
}
