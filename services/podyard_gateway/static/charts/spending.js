// Spending as bars.

import { h } from "../dom.js";
import { clock, day, moment, money, monthName } from "../format.js";
import { axis, chart, mark, percent } from "./axes.js";

/** "2027-03-01" as "Mar 1". */
const shortDate = (date) =>
  `${monthName(date.slice(0, 7), { month: "short" })} ${Number(date.slice(8))}`;

export function spendChart({ steps, step_s, currency }) {
  const amounts = steps.map((step) => Number(step.amount));
  if (!amounts.some(Boolean))
    return h("p.faint", "Nothing was charged in this time. A job is charged when it ends.");
  const scale = axis({ low: Math.min(0, ...amounts), high: Math.max(0, ...amounts), height: 160 });
  const { y } = scale;
  const x = (index) => percent(index / steps.length);
  const daily = step_s >= 86400;
  // Noon, so that a change of the clocks cannot move a day's bar to its neighbour's date.
  const date = (start) => day(Date.parse(start) + 43_200_000);

  /** Hourly bars are marked where a day begins, and at noon. Others have six marks. */
  function wordsUnder(start, at) {
    if (step_s !== 3600)
      return at % (steps.length / 6) === 2 && (daily ? shortDate(date(start)) : clock(start));
    if (day(start) !== day(Date.parse(start) - 3_600_000)) return shortDate(day(start));
    return clock(start).startsWith("12") && clock(start);
  }

  const bars = steps.map(({ start }, at) => {
    const words = wordsUnder(start, at);
    const height = amounts[at] && Math.max(1, Math.abs(y(amounts[at]) - y(0)));
    const top = amounts[at] > 0 ? y(0) - height : y(0);
    return h(
      "g",
      h("title", `${daily ? date(start) : moment(start)}: ${currency} ${money(amounts[at])}`),
      h("rect.slot", { x: x(at), width: x(1), y: scale.top, height: scale.height }),
      h(amounts[at] < 0 ? "rect.refund" : "rect.bar", {
        x: x(at + 0.12),
        width: x(0.76),
        y: top,
        height,
        rx: 1.5,
      }),
      words && mark(scale, (at + 0.5) / steps.length, words),
    );
  });
  return chart("Spending over time", scale, bars);
}
