// One job: its timeline, log, use, outputs, charge and certificate.

import { download, get, post } from "../api.js";
import { asOfAttempt } from "../attempts.js";
import { actionButton } from "../dialog.js";
import { h, patch } from "../dom.js";
import { filesCard } from "../files.js";
import { commandLine, count, duration, fullMoment, hosts, money } from "../format.js";
import { hardware, nature } from "../hardware.js";
import { keepFresh } from "../live.js";
import { logView } from "../log.js";
import { metricsCard } from "../metrics.js";
import { badge, card, facts, link, problem, prose, receipt, tabs } from "../parts.js";
import { proofView } from "../proof.js";
import { session } from "../session.js";
import { timeline } from "../timeline.js";

const LIVE = ["queued", "starting", "running"];
const BUMP = "Put it at the head of its queue";
/** The reasons to wait that a better place in the queue may shorten. */
const WAITS_IN_LINE = ["just_submitted", "ahead", "devices", "scattered", "preempting"];

export function job(page) {
  const path = `/jobs/${encodeURIComponent(page.id)}`;
  const [top, command, log, use, files, proof] = Array.from({ length: 6 }, () => h("div"));
  const side = h("aside");
  let following, settled;

  const refresh = keepFresh(page, async () => {
    if (settled) return;
    // Even if the operator has chosen another org, a link to a job shows that job.
    const found = await get(path, { org: null });
    const attempt = Number(page.query.attempt) || found.attempts + (found.state === "queued") || 1;
    const query = { org: found.org, attempt };
    const shown = asOfAttempt(found, attempt);
    patch(top, head(found, shown, attempt, actions(found)));
    patch(side, card("Details", details(shown, found)));
    patch(command, found.command && card("Command", h("pre.command", commandLine(found.command))));

    if (found.states) {
      patch(log, arrayCard(found));
      settled = found.settled;
      return;
    }
    if (following?.attempt !== attempt) {
      following?.stop();
      following = { attempt, ...logView(path, query, page.signal) };
      log.replaceChildren(card("Log", following.element));
      for (const part of [files, proof]) part.replaceChildren();
    }
    patch(use, await metricsCard(path, query, shown));
    const left = await filesLeft(path, query);
    if (left.gone) files.replaceChildren(card("Files", h("p.faint", left.gone.message)));
    else if (left.files && !files.firstChild)
      files.append(await filesCard(path, query, left.files));
    if ((left.outcome || left.gone) && shown.certified) {
      if (!proof.firstChild) proof.append(certificate(path, query));
    }
    settled = found.settled;
  });
  const { element: news, report } = receipt(refresh);

  function actions(found) {
    const { id, org, state } = found;
    const stop = () => post(`${path}/stop`, {}, { org }).then(refresh);
    const bump = () => post(`${path}/bump`, {}).then((bumped) => report(newsOfBump(bumped)));
    const confirm = [
      `Stop ${id}?`,
      "It is charged for the time that it has run, and keeps its outputs.",
    ];
    return [
      state === "queued" && session.isOperator && actionButton("Bump", bump, { title: BUMP }),
      LIVE.includes(state) && session.mayStop(found) && actionButton("Stop", stop, { confirm }),
    ];
  }

  return [top, h("div.columns", h("div.stack", news, command, log, use, files, proof), side)];
}

function newsOfBump({ id, state, reason, reason_code }) {
  const isHeld = state === "queued" && reason && !WAITS_IN_LINE.includes(reason_code);
  const rest = isHeld ? `, but it still cannot start. ${reason}` : ".";
  return prose(`${id} was put at the head of its queue${rest}`);
}

function head(found, shown, attempt, buttons) {
  const tries = Array.from({ length: found.attempts + (found.state === "queued") }, (_, at) => [
    at + 1,
    `Attempt ${at + 1}`,
  ]);
  const href = (number) => link(`/jobs/${found.id}`, { attempt: number });
  return [
    h(
      "div.head",
      h("h1", h("bdi", found.name ?? found.id)),
      badge(shown.state),
      h("span.spring"),
      !found.states &&
        tries.length > 1 &&
        tabs("Attempts", Object.fromEntries(tries), String(attempt), href),
      buttons,
    ),
    h("section.card", timeline(shown), shown.reason && h("p.reason", prose(shown.reason))),
  ];
}

/** An array has no log or files of its own. */
function arrayCard({ id, states }) {
  const counts = Object.entries(states).map(([state, jobs]) => [
    state.replaceAll("_", " "),
    count(jobs),
  ]);
  const all = h("a", { href: link("/jobs", { array: id }) }, "List its jobs");
  return card("An array of jobs", facts(Object.fromEntries(counts)), h("p.more", all));
}

/** `shown` is the job as of one attempt. */
const details = (shown, job) =>
  facts({
    Id: h("code", job.id),
    By: `${job.user}@${job.org}`,
    Task: job.task,
    Image: job.image && h("span", { title: job.image }, shortDigest(job.image)),
    Inputs: inputs(job.inputs),
    Array: job.array && jobLinks([job.array]),
    Completes: job.completes && jobLinks([job.completes]),
    "After success of": jobLinks(job.after),
    "After the end of": jobLinks(job.after_any),
    Volumes: job.volumes?.join(", "),
    Secrets: job.secrets?.join(", "),
    Devices: shown.gpu ? hardware(shown) : nature(shown.physical),
    Instance: shown.instance_type,
    Zone: shown.zone,
    Hosts: hosts(shown.hosts),
    Within: shown.hosts.length > 1 && `one ${shown.span}`,
    Booking: job.booking && h("a", { href: link("/jobs", { q: job.booking }) }, job.booking),
    Group: job.group,
    Priority: job.priority || null,
    Limit: shown.limit_s && duration(shown.limit_s),
    "Exit code": shown.exit_code,
    Modelled: shown.modelled_s && `${(shown.modelled_s * 1000).toPrecision(3)} ms on real devices`,
    Billed: shown.billed_s !== null && duration(shown.billed_s),
    Charge: charge(shown),
    "All attempts": job.attempts > 1 && charge(job),
    "Files expire": job.expires_at && fullMoment(job.expires_at),
    Labels: labels(job.labels),
  });

const charge = ({ charge, currency }) =>
  charge && h("span", { title: charge }, `${currency} ${money(charge)}`);

const shortDigest = (name) => name.replace(/^(sha256:.{12}).*/, "$1…");

const jobLinks = (ids = []) =>
  ids.length > 0 && ids.map((id) => h("a.label", { href: link(`/jobs/${id}`) }, id));

/** Each is the digest of an upload, or the job whose outputs it is. */
function inputs(all = {}) {
  const lines = Object.entries(all).map(([name, source]) => {
    const isJob = source.startsWith("job-");
    const shown = isJob ? jobLinks([source]) : h("span", { title: source }, shortDigest(source));
    return h("div", h("bdi", name), ": ", shown);
  });
  return lines.length > 0 && lines;
}

function labels(all) {
  const pairs = Object.entries(all).map((pair) => pair.join("="));
  return pairs.length > 0 && pairs.map((q) => h("a.label", { href: link("/jobs", { q }) }, q));
}

async function filesLeft(path, { org, attempt }) {
  try {
    const { attempts } = await get(`${path}/files`, { org });
    return attempts.find((each) => each.attempt === attempt) ?? {};
  } catch (error) {
    if (error.code !== "expired") throw error;
    return { gone: error };
  }
}

function certificate(path, query) {
  const result = h("div");
  async function check() {
    const body = await get(`${path}/certificate`, query);
    patch(result, await post("/verify", body).then(proofView, problem));
  }
  const save = () => download(`${path}/certificate`, query, "certificate.json");
  const buttons = [
    actionButton("Verify", check),
    actionButton("Download", save, { "aria-label": "Download the certificate" }),
  ];
  return card("Certificate", h("div.send", buttons), result);
}
