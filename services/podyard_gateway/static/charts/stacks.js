// Bars that are each a stack of parts. A part that is negative hangs below the axis.

import { h } from "../dom.js";
import { axis, chart, mark, percent } from "./axes.js";

const total = (parts, pick) => parts.reduce((sum, { value }) => sum + pick(value, 0), 0);

/** Each of `stacks` has a `name`, `isChosen`, and `parts` with a `value`, `shade` and `title`. */
export function stackChart(label, stacks) {
  const scale = axis({
    low: Math.min(...stacks.map(({ parts }) => total(parts, Math.min))),
    high: Math.max(...stacks.map(({ parts }) => total(parts, Math.max))),
    height: 180,
  });
  const x = (index) => percent(index / stacks.length);

  function stack({ name, isChosen, parts }, at) {
    const boxes = parts.map(({ value, shade, title }, index) => {
      const from = total(parts.slice(0, index), value < 0 ? Math.min : Math.max);
      const [top, bottom] = [from, from + value].map(scale.y).sort((a, b) => a - b);
      const box = { x: x(at + 0.2), width: x(0.6), y: top, height: bottom - top };
      return h("rect.part", { ...box, "data-shade": shade }, h("title", title));
    });
    return h(isChosen ? "g.chosen" : "g", boxes, mark(scale, (at + 0.5) / stacks.length, name));
  }
  return chart(label, scale, stacks.map(stack));
}
