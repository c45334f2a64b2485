// A job's way from its submission to its certificate.

import { h } from "./dom.js";
import { duration, moment, money, secondsBetween } from "./format.js";

/** `job` is from `asOfAttempt`. */
export function timeline(job) {
  const step = (title, done, when, note) =>
    h("li", { class: done ? "done" : null }, h("b", title), h("span", when), h("small", note));
  const waited = duration(secondsBetween(job.queued_at, job.started_at ?? job.ended_at));
  const submitted = step("Submitted", true, moment(job.submitted_at, true), `by ${job.user}`);
  if (job.unrecorded) return h("ol.timeline", submitted);
  if (job.ended_at && !job.started_at) {
    const ended = step(
      "Ended",
      true,
      moment(job.ended_at, true),
      `waited ${waited}, and did not run`,
    );
    return h("ol.timeline", submitted, ended);
  }

  const expected = job.expected_start && `by ${moment(job.expected_start)}`;
  const hasDeadline = job.started_at && !job.size; // An array's limit is for each of its jobs.
  const limit = hasDeadline && `by ${moment(Date.parse(job.started_at) + job.limit_s * 1000)}`;
  const ran = job.started_at && duration(secondsBetween(job.started_at, job.ended_at));
  const charged = job.charge !== null;
  return h(
    "ol.timeline",
    submitted,
    job.started_at
      ? step("Started", true, moment(job.started_at, true), `after waiting ${waited}`)
      : step("Starts", false, expected, `has waited ${waited}`),
    job.ended_at
      ? step("Ended", true, moment(job.ended_at, true), `after ${ran}`)
      : step("Ends", false, limit, ran && `has run ${ran}`),
    step(
      "Charged",
      charged,
      charged && `${job.currency} ${money(job.charge)}`,
      charged && `for ${duration(job.billed_s)}`,
    ),
    step("Certified", job.certified, job.certified && "in the yard's log"),
  );
}
