// A job as one of its attempts saw it.

/** What a job says only of its latest attempt. */
const LATEST_ONLY = {
  gpu: null,
  instance_type: null,
  zone: null,
  physical: null,
  hosts: [],
  limit_s: null,
  modelled_s: null,
  expected_start: null,
};

/** An earlier attempt that is not in the job's `history`. Only its log and files are known. */
const UNRECORDED = {
  state: "ended",
  reason: "The yard no longer has this attempt's times or charge.",
  exit_code: null,
  billed_s: null,
  charge: null,
  unrecorded: true,
};

/** The job, with that attempt's state, times and charge. `queued_at` is when it began to wait. */
export function asOfAttempt(job, number) {
  const recorded = (wanted) => job.history?.find((each) => each.number === wanted);
  const own = recorded(number);
  const queued_at = recorded(number - 1)?.ended_at ?? job.submitted_at;
  if (number < job.attempts + (job.state === "queued")) {
    const earlier = own ? { ...own, state: own.outcome } : UNRECORDED;
    return { ...job, ...LATEST_ONLY, ...earlier, queued_at };
  }
  if (!own) return { ...job, queued_at };
  const { billed_s, charge, certified } = own;
  return { ...job, billed_s, charge, certified, queued_at };
}
