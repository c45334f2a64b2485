// For the operator: who used what, month by month.

import { get } from "../api.js";
import { stackChart } from "../charts/stacks.js";
import { h, patch } from "../dom.js";
import { day, decimal, money, monthAfter, monthName } from "../format.js";
import { keepFresh } from "../live.js";
import { link, onlyForTheOperator, table, tabs } from "../parts.js";

const MONTHS = 6;
const SHADES = 6;
const HEADINGS = { org: "Org", user: "User", gpu: "Device" };
const MEASURES = { device_hours: "Device-hours", charge: "Charge" };

export function usage(page) {
  const refused = onlyForTheOperator("see every org's usage");
  if (refused) return [refused];

  const present = day(Date.now()).slice(0, 7);
  const { by, measure, month } = page.query;
  const view = {
    by: Object.hasOwn(HEADINGS, by) ? by : "org",
    measure: Object.hasOwn(MEASURES, measure) ? measure : "device_hours",
    month: /^2\d{3}-(0[1-9]|1[0-2])$/.test(month) && month < present ? month : present,
  };
  const href = (change) => link("/usage", { ...view, ...change });
  const months = Array.from({ length: MONTHS }, (_, at) => monthAfter(view.month, at + 1 - MONTHS));
  const body = h("div.stack");
  let reports = [];
  keepFresh(page, async () => {
    const ask = (month, at) =>
      reports[at]?.final ? reports[at] : get("/usage", { month, by: view.by });
    reports = await Promise.all(months.map(ask));
    const shadeOf = shading(reports, view.measure);
    patch(body, plotCard(reports, view, shadeOf, href), tableCard(reports.at(-1), view, shadeOf));
  });

  const step = (label, months) =>
    h("a.button", { href: href({ month: monthAfter(view.month, months) }) }, label);
  const head = h(
    "div.head",
    h("h1", "Usage"),
    tabs("By", HEADINGS, view.by, (by) => href({ by })),
    h("span.spring"),
    h("nav.send", { "aria-label": "Month" }, [
      step("Month before", -1),
      view.month < present && step("Month after", 1),
    ]),
  );
  return [head, body];
}

const nameOf = ({ org, user, gpu }) => (user ? `${user}@${org}` : (org ?? gpu));

/** Those with the most over all the months each get a shade, and the rest share one. */
function shading(reports, measure) {
  const totals = new Map();
  for (const row of reports.flatMap(({ rows }) => rows))
    totals.set(nameOf(row), (totals.get(nameOf(row)) ?? 0) + Number(row[measure]));
  const first = [...totals.keys()].sort((a, b) => totals.get(b) - totals.get(a)).slice(0, SHADES);
  return Object.assign((name) => (first.includes(name) ? first.indexOf(name) : SHADES), {
    names: totals.size > SHADES ? [...first, "All others"] : first,
  });
}

function plotCard(reports, { by, measure, month }, shadeOf, href) {
  const [{ currency }] = reports;
  const spell = measure === "charge" ? (value) => `${currency} ${money(value)}` : decimal;
  const stacks = reports.map((report) => {
    const byShade = Map.groupBy(report.rows, (row) => shadeOf(nameOf(row)));
    const parts = shadeOf.names.map((name, shade) => {
      const value = (byShade.get(shade) ?? []).reduce((sum, row) => sum + Number(row[measure]), 0);
      return { value, shade, title: `${name}, ${monthName(report.month)}: ${spell(value)}` };
    });
    return {
      name: monthName(report.month, { month: "short" }),
      isChosen: report.month === month,
      parts: parts.filter(({ value }) => value),
    };
  });
  const what = measure === "charge" ? `Charges in ${currency}` : "Device-hours";
  const title = `${what} by ${HEADINGS[by].toLowerCase()}`;
  const legend = shadeOf.names.map((name, shade) => h("li", { "data-shade": shade }, name));
  return h(
    "section.card",
    h(
      "div.head",
      h("h2", title),
      h("span.spring"),
      tabs("Measure", MEASURES, measure, (measure) => href({ measure })),
    ),
    stacks.some(({ parts }) => parts.length)
      ? [stackChart(`${title}, for each month`, stacks), h("ul.legend", legend)]
      : h("p.faint", `There are none in the ${MONTHS} months up to ${monthName(month)}.`),
  );
}

function tableCard({ month, final, currency, rows, total }, { by, measure }, shadeOf) {
  const most = Math.max(...rows.map((row) => Number(row[measure])));
  const name = (row) => (row === total ? h("b", "Total") : nameOf(row));
  const bar = (row) => {
    if (row === total || !(row[measure] > 0)) return null;
    const box = { width: `${(100 * row[measure]) / most}%`, height: "100%" };
    return h("svg.share", h("rect.part", { ...box, "data-shade": shadeOf(nameOf(row)) }));
  };
  const columns = [
    [HEADINGS[by], "holder", name],
    ["Device-hours", "number", (row) => decimal(row.device_hours)],
    [`Charge, ${currency}`, "number", (row) => money(row.charge)],
    ["", "words minor", bar],
  ];
  const largestFirst = rows.toSorted((a, b) => b[measure] - a[measure]);
  return h(
    "section.card",
    h("h2", monthName(month), !final && ", so far"),
    rows.length
      ? table(columns, [...largestFirst, total], (row) => nameOf(row) ?? "")
      : h("p.faint", "Nothing was used in this month."),
    h("p.faint.more", "A job counts once it has ended, and a booking once it is paid for."),
  );
}
