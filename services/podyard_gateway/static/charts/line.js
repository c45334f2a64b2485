// One quantity over time, as a line that breaks wherever nothing was measured.

import { h } from "../dom.js";
import { duration } from "../format.js";
import { axis, chart, mark, roundUp } from "./axes.js";

/** `points` are `stepS` apart. The axis ends at `most`, or else a little over the highest. */
export function lineChart(label, points, stepS, most) {
  const high = most || Math.max(...points, 1);
  const scale = axis({ high, height: 64, unit: most ? most / 2 : roundUp(high / 2) });
  const corners = ({ from, values }) =>
    values.map((value, at) => `${from + at},${scale.y(value)} ${from + at + 1},${scale.y(value)}`);
  const stretches = stretchesOf(points);
  const line = stretches.map((each) => `M${corners(each).join(" ")}`);
  const area = stretches.map((each, at) => `${line[at]} V${scale.bottom} H${each.from} Z`);
  const stretched = {
    viewBox: `0 0 ${points.length} ${scale.bottom}`,
    height: scale.bottom,
    preserveAspectRatio: "none",
  };
  return chart(label, scale, [
    h("svg", stretched, h("path.area", { d: area.join("") }), h("path.line", { d: line.join("") })),
    mark(scale, 0, "0s", "start"),
    mark(scale, 0.5, duration((points.length * stepS) / 2)),
    mark(scale, 1, duration(points.length * stepS), "end"),
  ]);
}

function stretchesOf(points) {
  const stretches = [];
  points.forEach((value, at) => {
    if (value === null) return;
    if ((points[at - 1] ?? null) === null) stretches.push({ from: at, values: [] });
    stretches.at(-1).values.push(value);
  });
  return stretches;
}
