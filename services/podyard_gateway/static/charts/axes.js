// What charts share. Widths are percentages, so a chart fits any page and its text keeps its size.

import { h } from "../dom.js";

const TOP = 10;
const LABELS_PX = 22;

export const percent = (fraction) => `${100 * fraction}%`;

/** An upright axis that holds `low` to `high`, with a rule at every `unit`. */
export function axis({ low = 0, high, height, unit = roundUp((high - low) / 4) }) {
  const [first, last] = [Math.floor(low / unit), Math.ceil(high / unit)];
  const bottom = TOP + height;
  return {
    top: TOP,
    bottom,
    height,
    ticks: Array.from({ length: last - first + 1 }, (_, at) => (first + at) * unit),
    y: (value) => bottom - ((value / unit - first) / (last - first)) * height,
  };
}

/** `marks` over the axis's rules. `label` says what it shows, to those who cannot see it. */
export function chart(label, { ticks, y, bottom }, marks) {
  const rules = ticks.map((tick) => [
    h("line", { x1: 0, x2: "100%", y1: y(tick), y2: y(tick) }),
    h("text", { x: -8, y: y(tick) + 4, "text-anchor": "end" }, figures(tick)),
  ]);
  const described = { height: bottom + LABELS_PX, role: "img", "aria-label": label };
  return h("div.chart", h("svg", described, rules, marks));
}

/** Words under the chart, `fraction` of the way across it. */
export const mark = ({ bottom }, fraction, text, anchor = "middle") =>
  h("text", { x: percent(fraction), y: bottom + 16, "text-anchor": anchor }, text);

function figures(tick) {
  const how = tick >= 1e5 ? { notation: "compact" } : { maximumFractionDigits: 6 };
  return Number(tick.toPrecision(6)).toLocaleString("en", how);
}

/** The next of 1, 2, 5, 10, 20, ... */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value * 0.999999);
}
