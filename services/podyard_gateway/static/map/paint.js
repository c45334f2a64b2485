// Painting a block. Neighbours with one holder are joined, so a slice or a gang is one shape.

import { bandsOf, holderOf, kindOf } from "./uses.js";

const SHADES = 4;

/** `hosts` has those that are not idle, by name. `marked` is a holder, and `cursor` a host. */
export function paint(canvas, layout, hosts, marked, cursor) {
  const { pitch, width, height } = layout;
  const scale = Math.ceil(devicePixelRatio);
  Object.assign(canvas, { width: width * scale, height: height * scale });
  const pen = canvas.getContext("2d");
  const colour = palette();
  const side = pitch - 1;
  const fill = (name, ...box) => {
    pen.fillStyle = colour(name);
    pen.fillRect(...box);
  };
  const colourOf = (use) => (holderOf(use) === marked ? "marked" : shadeOf(use));
  pen.scale(scale, scale);
  pen.strokeStyle = colour("frame");
  for (const frame of layout.frames)
    pen.strokeRect(frame.x + 0.5, frame.y + 0.5, frame.width - 1, frame.height - 1);
  pen.font = "11px ui-monospace, monospace";
  pen.fillStyle = getComputedStyle(document.documentElement).getPropertyValue("--faint");
  for (const { name, label } of layout.hosts)
    if (label) pen.fillText(name, label.x, label.y + 12, label.width);

  const whole = new Map();
  const place = (x, y) => x * 65536 + y;
  for (const { name, squares } of layout.hosts) {
    const host = hosts.get(name);
    const health = host?.health ?? "up";
    const ground = { up: "free", draining: "drained", drained: "drained" }[health] ?? "down";
    squares.forEach(({ x, y }, device) => {
      fill(ground, x, y, side, side);
      for (const { use, from, to } of bandsOf(host, device)) {
        if (health !== "up" && use.kind === "booking") continue;
        if (!use.share) whole.set(place(x, y), { x, y, use, health });
        fill(colourOf(use), x, y + side * (1 - to), side, side * (to - from));
      }
      if (health !== "up") fill(ground, x, y, side, side / 2);
    });
  }

  // The next device is on the same host, or across the gap between hosts or cubes.
  const steps = [pitch, pitch + 1, pitch + 3];
  for (const { x, y, use, health } of whole.values()) {
    if (health !== "up" || use.share) continue;
    const joins = (across, down) => {
      const other = whole.get(place(x + across, y + down));
      return other?.health === "up" && holderOf(other.use) === holderOf(use);
    };
    const [right, below] = [steps.find((by) => joins(by, 0)), steps.find((by) => joins(0, by))];
    const tall = right && below && joins(right, below) ? below : side;
    if (right) fill(colourOf(use), x + side, y, right - side, tall);
    if (below) fill(colourOf(use), x, y + side, side, below - side);
  }

  if (cursor) {
    const [xs, ys] = ["x", "y"].map((axis) => cursor.squares.map((square) => square[axis]));
    const [x, y] = [Math.min(...xs), Math.min(...ys)];
    pen.strokeStyle = colour("cursor");
    pen.strokeRect(
      x + 0.5,
      y + 0.5,
      Math.max(...xs) - x + side - 1,
      Math.max(...ys) - y + side - 1,
    );
  }
}

/** Each job has one of a few shades, so that it stands apart from most of its neighbours. */
function shadeOf(use) {
  const kind = kindOf(use);
  if (kind !== "later" && use.id === null) return "other";
  if (kind !== "job") return kind;
  return `job-${[...use.id].reduce((sum, letter) => sum + letter.charCodeAt(0), 0) % SHADES}`;
}

function palette() {
  const style = getComputedStyle(document.documentElement);
  const known = {};
  return (name) => (known[name] ??= style.getPropertyValue(`--map-${name}`));
}
