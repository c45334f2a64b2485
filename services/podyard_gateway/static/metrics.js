// A job's use over time. Only what was measured is drawn, and a note says what was not.

import { get } from "./api.js";
import { lineChart } from "./charts/line.js";
import { h } from "./dom.js";
import { hosts, plural } from "./format.js";
import { card } from "./parts.js";

/** `shown` is the job as of the attempt in `query`. Null if that never started. */
export async function metricsCard(path, query, shown) {
  if (!shown.started_at) return null;
  const titled = (...body) => card("Use over time", h("div.metrics", body));
  if (!shown.command)
    return titled(note("Nothing is measured, as this job runs no program of its own."));
  try {
    return titled(plots(await get(`${path}/metrics`, query), shown));
  } catch (error) {
    if (error.code !== "expired") throw error;
    return titled(note("The measurements went with the job's files."));
  }
}

const note = (text) => h("p.faint", text);

function plots({ series, left_out }, { state, physical, gpu }) {
  const missing = left_out > 0 && note(`Not shown: its use on ${plural(left_out, "more worker")}.`);
  if (!series.length) return missing || note(NOTHING[state] ?? NOTHING.ended);
  return [
    series.map(({ cards, step_s }) => cards.map((each) => cardRow(each, step_s))),
    series.map(machineRow),
    !physical && gpu !== "none" && note(SIMULATED),
    missing,
  ];
}

const NOTHING = {
  running: "The first measurements come within a few seconds.",
  ended: "Nothing was recorded. A job that ends within a few seconds, or is lost, has no plot.",
};
const SIMULATED =
  "Its devices are simulated, so they have no use to measure. " +
  "These plots are of the real machine that ran it.";

const gib = (points) => points.map((mib) => mib && mib / 1024);

const cardRow = ({ host, device, uuid, model, total_mib, ...used }, stepS) =>
  row(
    [`Card ${device} of ${host}`, h("small", { title: uuid }, model)],
    plot("Utilisation", "%", used.utilisation_percent, stepS, { most: 100, isMean: true }),
    plot("Card memory", "GiB", gib(used.memory_mib), stepS, { most: Math.ceil(total_mib / 1024) }),
  );

function machineRow({ hosts: names, step_s, cores, memory_mib }) {
  const isLarge = Math.max(...memory_mib) >= 1024;
  return row(
    `Its processes on ${hosts(names)}`,
    plot("Processors", "cores", cores, step_s, { isMean: true }),
    plot("Memory", isLarge ? "GiB" : "MiB", isLarge ? gib(memory_mib) : memory_mib, step_s),
  );
}

const row = (title, ...figures) => h("section", h("h3", title), h("div.halves", figures));

function plot(name, unit, points, stepS, { most, isMean } = {}) {
  const known = points.filter((value) => value !== null);
  if (!known.length) return note(`${name} is not reported here.`);
  const mean = known.reduce((sum, value) => sum + value) / known.length;
  const [word, value] = isMean ? ["mean", mean] : ["peak", Math.max(...known)];
  const summary = `${word} ${Number(value.toFixed(value < 10 ? 2 : 0))}`;
  return h(
    "figure",
    h("figcaption", `${name}, ${unit}`, h("span.faint", summary)),
    lineChart(`${name} in ${unit} over time: ${summary}`, points, stepS, most),
  );
}
