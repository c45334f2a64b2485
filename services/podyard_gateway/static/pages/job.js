// One job: its timeline, log, outputs, charge and certificate.

import { download, get, post } from "../api.js";
import { actionButton } from "../dialog.js";
import { h, patch } from "../dom.js";
import { count, devices, duration, hosts, money, size } from "../format.js";
import { keepFresh } from "../live.js";
import { logView } from "../log.js";
import { badge, card, facts, link, problem, prose, table, tabs } from "../parts.js";
import { proofView } from "../proof.js";
import { session } from "../session.js";
import { timeline } from "../timeline.js";

const LIVE = ["queued", "starting", "running"];

export function job(page) {
  const path = `/jobs/${encodeURIComponent(page.id)}`;
  const [top, log, files, proof, side] = ["div", "div", "div", "div", "aside"].map((tag) => h(tag));
  let following, settled;

  const refresh = keepFresh(page, async () => {
    if (settled) return;
    // Even if the operator has chosen another org, a link to a job shows that job.
    const found = await get(path, { org: null });
    const attempt = Number(page.query.attempt) || found.attempts + (found.state === "queued") || 1;
    const query = { org: found.org, attempt };
    patch(
      top,
      head(found, attempt, () => post(`${path}/stop`, {}, { org: found.org }).then(refresh)),
    );
    patch(side, card("Details", details(found)));

    if (found.states) {
      patch(log, arrayCard(found));
      settled = found.settled;
      return;
    }
    const left = await filesLeft(path, query);
    if (following?.attempt !== attempt) {
      following?.stop();
      const bytes = left.files?.find(({ name }) => name === "job.log")?.size ?? 0;
      following = { attempt, ...logView(path, query, bytes, page.signal) };
      log.replaceChildren(card("Log", following.element));
    }
    patch(files, outputs(path, query, left));
    if (left.outcome ? found.certified || attempt < found.attempts : found.certified && left.gone) {
      if (!proof.firstChild) proof.append(certificate(path, query));
    }
    settled = found.settled;
  });
  return [top, h("div.columns", h("div.stack", log, files, proof), side)];
}

function head(found, attempt, stop) {
  const confirm = [
    `Stop ${found.id}?`,
    "It is charged for the time that it has run, and keeps its outputs.",
  ];
  const tries = Array.from({ length: found.attempts + (found.state === "queued") }, (_, at) => [
    at + 1,
    `Attempt ${at + 1}`,
  ]);
  const href = (number) => link(`/jobs/${found.id}`, { attempt: number });
  return [
    h(
      "div.head",
      h("h1", h("bdi", found.name ?? found.id)),
      badge(found.state),
      h("span.spring"),
      !found.states &&
        tries.length > 1 &&
        tabs("Attempts", Object.fromEntries(tries), String(attempt), href),
      LIVE.includes(found.state) && session.mayChange && actionButton("Stop", stop, { confirm }),
    ),
    h("section.card", timeline(found), found.reason && h("p.reason", prose(found.reason))),
  ];
}

/** An array has no log or files of its own. */
function arrayCard({ id, states }) {
  const counts = Object.entries(states).map(([state, jobs]) => [
    state.replaceAll("_", " "),
    count(jobs),
  ]);
  const more = `Each job's id is \`${id}_INDEX\`. \`podyard status --array ${id}\` lists them.`;
  return card("An array of jobs", facts(Object.fromEntries(counts)), h("p.faint", prose(more)));
}

const details = (found) =>
  facts({
    Id: h("code", found.id),
    By: `${found.user}@${found.org}`,
    Task: found.task,
    Devices: devices(found),
    Instance: found.instance_type,
    Zone: found.zone,
    Hosts: hosts(found.hosts),
    Within: found.hosts.length > 1 && `one ${found.span}`,
    Booking: found.booking && h("a", { href: link("/jobs", { q: found.booking }) }, found.booking),
    Group: found.group,
    Priority: found.priority || null,
    Limit: found.limit_s && duration(found.limit_s),
    "Exit code": found.exit_code,
    Modelled: found.modelled_s && `${(found.modelled_s * 1000).toPrecision(3)} ms on real devices`,
    Billed: found.billed_s !== null && duration(found.billed_s),
    Charge:
      found.charge &&
      h("span", { title: found.charge }, `${found.currency} ${money(found.charge)}`),
    Labels: labels(found.labels),
  });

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

function outputs(path, query, { files, gone }) {
  if (gone) return card("Files", h("p.faint", gone.message));
  if (!files) return null;
  const save = ({ name }) => {
    const fetch = () => download(`${path}/file`, { ...query, name }, name.split("/").pop());
    return actionButton("Download", fetch, { "aria-label": `Download ${name}` });
  };
  const columns = [
    ["Name", "mono note", ({ name }) => h("bdi", { title: name }, name)],
    [
      "SHA-256",
      "mono faint minor",
      ({ digest }) => h("span", { title: digest }, digest.slice(7, 19)),
    ],
    ["Size", "number", (file) => size(file.size)],
    ["", "number", save],
  ];
  const more =
    files.length > 200 && h("p.faint", prose("These are the first 200. `podyard pull` gets all."));
  return card("Files", table(columns, files.slice(0, 200)), more);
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
