// Spending as bars. Widths are percentages, so the chart fits any page and its text keeps its size.

import { h } from "./dom.js";
import { clock, day, moment, money } from "./format.js";

const [TOP, BOTTOM] = [18, 178];

export function spendChart({ steps, step_s, currency }) {
  const amounts = steps.map((step) => Number(step.amount));
  if (!amounts.some(Boolean))
    return h("p.faint", "Nothing was charged in this time. A job is charged when it ends.");
  const [low, high] = [Math.min(0, ...amounts), Math.max(0, ...amounts)];
  const unit = roundUp((high - low) / 4);
  const [first, last] = [Math.floor(low / unit), Math.ceil(high / unit)];
  const y = (amount) => BOTTOM - ((amount / unit - first) / (last - first)) * (BOTTOM - TOP);
  const x = (index) => `${(100 * index) / steps.length}%`;
  const daily = step_s >= 86400;
  // Noon, so that a change of the clocks cannot move a day's bar to its neighbour's date.
  const date = (start) => day(Date.parse(start) + 43_200_000);

  const rules = Array.from({ length: last - first + 1 }, (_, at) => (first + at) * unit).map(
    (amount) => [
      h("line", { x1: 0, x2: "100%", y1: y(amount), y2: y(amount) }),
      h(
        "text",
        { x: -8, y: y(amount) + 4, "text-anchor": "end" },
        Number(amount.toPrecision(6)).toLocaleString("en", { maximumFractionDigits: 6 }),
      ),
    ],
  );
  const bars = steps.map(({ start }, at) => {
    const height = amounts[at] && Math.max(1, Math.abs(y(amounts[at]) - y(0)));
    const top = amounts[at] > 0 ? y(0) - height : y(0);
    return h(
      "g",
      h("title", `${daily ? date(start) : moment(start)}: ${currency} ${money(amounts[at])}`),
      h("rect.slot", { x: x(at), width: x(1), y: TOP, height: BOTTOM - TOP }),
      h(amounts[at] < 0 ? "rect.refund" : "rect.bar", {
        x: x(at + 0.12),
        width: x(0.76),
        y: top,
        height,
        rx: 1.5,
      }),
      at % (steps.length / 6) === 2 &&
        h(
          "text",
          { x: x(at + 0.5), y: BOTTOM + 16, "text-anchor": "middle" },
          daily ? date(start).slice(5) : clock(start),
        ),
    );
  });
  return h(
    "div.chart",
    h("svg", { height: BOTTOM + 22, role: "img", "aria-label": "Spending over time" }, rules, bars),
  );
}

/** The next of 1, 2, 5, 10, 20, ... */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value * 0.999999);
}
