// Signs in, and shows the page that the address names.

import { get } from "./api.js";
import { showBar } from "./bar.js";
import { h, patch } from "./dom.js";
import { feed, listen, pause } from "./feed.js";
import { bookings } from "./pages/bookings.js";
import { credit } from "./pages/credit.js";
import { fleet } from "./pages/fleet.js";
import { hosts } from "./pages/hosts.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { outages } from "./pages/outages.js";
import { run } from "./pages/run.js";
import { storage } from "./pages/storage.js";
import { usage } from "./pages/usage.js";
import { verify } from "./pages/verify.js";
import { empty, problem, prose } from "./parts.js";
import { session } from "./session.js";

const PAGES = new Map(
  Object.entries({ fleet, jobs, run, bookings, credit, verify, storage, hosts, usage }),
);
/** Where a section has a page within it, as in `#/jobs/ID`. */
const INNER_PAGES = { jobs: job, fleet: outages };
const WHEN_TOKENS_END = "A link stops working when it expires, or its user is renewed or removed.";

const main = document.querySelector("main");
let section;
let showing = new AbortController();
let signedIn = new AbortController();

/** A page gets its `id` and `query`, a `signal` of being left, and `fail` to show an error. */
function show() {
  const [path, search] = location.hash.split("?");
  const [, name, id] = path.split("/");
  section = PAGES.has(name) ? name : "fleet";
  const trouble = h("div");
  const fail = (error) => patch(trouble, error && !(error.passes && feed.lost) && problem(error));
  const query = Object.fromEntries(new URLSearchParams(search));
  showing.abort();
  showing = new AbortController();
  const page = (id && INNER_PAGES[section]) || PAGES.get(section);
  main.replaceChildren(trouble, ...page({ id, query, signal: showing.signal, fail }));
  document.title = `${id ?? section[0].toUpperCase() + section.slice(1)} · Podyard`;
  showBar(section);
}

async function signIn() {
  signedIn.abort();
  const { signal } = (signedIn = new AbortController());
  showing.abort();
  session.me = null;
  session.restore();
  if (!session.token) return session.end();
  while (!session.me && !signal.aborted) {
    try {
      const me = await get("/me");
      if (!me.org) session.orgs = (await get("/orgs")).orgs.map(({ org }) => org);
      if (!signal.aborted) session.me = me;
    } catch (error) {
      if (!signal.aborted) main.replaceChildren(problem(error));
      await pause(1000);
    }
  }
  if (signal.aborted) return;
  listen(signal);
  show();
}

addEventListener("signedout", ({ detail: why }) => {
  signedIn.abort();
  showing.abort();
  showBar();
  for (const open of document.querySelectorAll("dialog")) open.close();
  const cause = why && `${why.split(". ")[0]}. ${WHEN_TOKENS_END} `;
  main.replaceChildren(empty("Sign in", cause, prose("Run `podyard console`, and open its link.")));
});

addEventListener("hashchange", () => {
  if (location.hash.startsWith("#token=")) return signIn();
  if (!session.me) return;
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
addEventListener("orgchange", signIn);
feed.addEventListener("status", () => showBar(section));
signIn();
