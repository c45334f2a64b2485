// What the words in the search box may mean, and the jobs that each meaning finds.

import { get } from "./api.js";

const JOB_ID = /^job-[0-9a-z]{10}(_[0-9]+)?$/;
const BOOKING_ID = /^booking-[0-9a-z]{10}$/;

/**
 * For each meaning that finds any: its `title`, its `jobs` and their `next`. A page after the first
 * is of one meaning, whose number is `meaning`.
 */
export async function search({ q = "", state, user, instances, array, before, meaning }) {
  if (JOB_ID.test(q.trim())) return byId(q.trim());
  const common = {
    state: state || null,
    user: user || null,
    instances: instances || null,
    array,
    limit: 50,
  };
  const searches = meaningsOf(q)
    .map((filter, number) => ({ filter, meaning: String(number) }))
    .filter((each) => !before || each.meaning === (meaning ?? "0"))
    .map(async ({ filter, meaning }) => ({
      meaning,
      title: titleOf(filter),
      ...(await firstPage({ ...common, ...queryOf(filter) }, before)),
    }));
  return (await Promise.all(searches)).filter(({ jobs }) => jobs.length);
}

async function byId(id) {
  try {
    return [{ jobs: [await get(`/jobs/${id}`)], next: null }];
  } catch (error) {
    if (error.code !== "not_found") throw error;
    return [];
  }
}

/** `lr=0.01 big` may be part of a name, or a label and part of a name, or one label with a space. */
function meaningsOf(text) {
  const words = text.split(/\s+/).filter(Boolean);
  const booking = words.find((word) => BOOKING_ID.test(word));
  const isLabel = (word) => word.indexOf("=") > 0;
  const split = (label) => label.split(/=(.*)/s, 2);
  const meanings = [{ booking, name: text.replace(booking ?? "", "").trim(), labels: [] }];
  if (words.some(isLabel)) {
    const name = words.filter((word) => word !== booking && !isLabel(word)).join(" ");
    meanings.push({ booking, name, labels: words.filter(isLabel).map(split) });
  }
  if (isLabel(text) && /\s/.test(text)) meanings.push({ name: "", labels: [split(text)] });
  return meanings;
}

const queryOf = ({ booking, name, labels }) => ({
  booking,
  name: name || null,
  ...Object.fromEntries(labels.map(([key, value]) => [`labels[${key}]`, value])),
});

function titleOf({ name, labels }) {
  const parts = labels.map((pair) => `the label ${pair.join("=")}`);
  return `With ${[...parts, name && `“${name}” in the name`].filter(Boolean).join(" and ")}`;
}

/** One request searches only so far back, and may come back with nothing but where to go on. */
async function firstPage(query, before) {
  let found = { jobs: [], next: before || null };
  do found = await get("/jobs", { ...query, before: found.next });
  while (!found.jobs.length && found.next !== null);
  return found;
}
