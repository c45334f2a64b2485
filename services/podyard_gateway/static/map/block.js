// One block on the map, which the pointer and the arrow keys can explore.

import { h, patch } from "../dom.js";
import { count, plural } from "../format.js";
import { nature } from "../hardware.js";
import { link } from "../parts.js";
import { layOut } from "./layout.js";
import { paint } from "./paint.js";
import { showTip } from "./tip.js";
import { bandsOf, holderOf, tallyOf, useAt } from "./uses.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PADDING = 24;

export class BlockView {
  #hosts = new Map();
  #used = h("span.used");
  #layout;
  #canvas;
  #tip;
  #onMark;
  #marked;
  #spot;
  #cursor;
  #use;

  constructor(block, room, tip, onMark) {
    this.block = block;
    this.hostCount = block.hosts * block.sub_blocks;
    this.devices = this.hostCount * block.gpus;
    [this.#tip, this.#onMark] = [tip, onMark];
    this.#layout = layOut(block, room.width - PADDING, room.isAmple);
    this.height = this.#layout.height;
    const canvas = (this.#canvas = h("canvas", {
      tabindex: 0,
      role: "application",
      "aria-label": `The hosts of ${block.name}`,
      onpointermove: (event) => this.#point(this.#under(event)),
      onpointerleave: (event) => event.pointerType !== "touch" && this.#point(null),
      onpointerdown: (event) => this.#press(event),
      onfocus: () => this.#cursor || this.#point([this.#layout.hosts[0], 0]),
      onblur: () => this.#point(null),
      onkeydown: (event) => this.#key(event),
    }));
    canvas.style.width = `${this.#layout.width}px`;
    this.element = h(
      block.physical ? "div.block.real" : "div.block.simulated",
      h("h3", block.name, this.#used),
      h("p", nature(block.physical), " ", describe(block)),
      canvas,
    );
  }

  /** `hosts` are those that are not idle. */
  show(hosts) {
    // Where a host has only a share of a card, that share is all of its device.
    if (this.block.share) for (const use of hosts.flatMap((host) => host.uses)) use.share = null;
    this.#hosts = new Map(hosts.map((host) => [host.name, host]));
    this.tally = tallyOf(hosts);
    const used = Number(this.tally.used.toFixed(1));
    patch(this.#used, this.devices > 0 && `${count(used)}/${count(this.devices)}`);
    if (!this.#spot) return this.paint();
    const [{ name }, device, height = 0] = this.#spot;
    this.#use = useAt(this.#hosts.get(name), device, height);
    this.#explain();
  }

  mark(holder) {
    const has = (each) => ["job", "instance", "booking"].some((kind) => this.tally[kind].has(each));
    const changes = has(this.#marked) || has(holder);
    this.#marked = holder;
    if (changes) this.paint();
  }

  paint() {
    paint(this.#canvas, this.#layout, this.#hosts, this.#marked, this.#cursor);
  }

  /** A spot is a host of the layout, one of its devices, and a height within that square. */
  #point(spot) {
    const [cursor, device, height = 0] = spot ?? [];
    const host = this.#hosts.get(cursor?.name);
    const use = useAt(host, device, height);
    const changes = cursor !== this.#cursor || device !== this.#spot?.[1] || use !== this.#use;
    [this.#spot, this.#cursor, this.#use] = [spot, cursor, use];
    if (changes) this.#explain();
  }

  #explain() {
    const [cursor, device] = this.#spot ?? [];
    this.#canvas.classList.toggle("opens", Boolean(this.#use?.id));
    this.#onMark(this.#use && holderOf(this.#use));
    this.paint();
    if (!cursor) return patch(this.#tip);
    const box = this.#canvas.getBoundingClientRect();
    const [{ x, y }, scale] = [cursor.squares[device], box.width / this.#layout.width];
    const { name } = cursor;
    showTip(
      this.#tip,
      { name, block: this.block, host: this.#hosts.get(name), device, meant: this.#use },
      { left: box.left + x * scale, top: box.top + y * scale },
    );
  }

  /** The spot under the pointer. */
  #under({ offsetX, offsetY }) {
    const { hosts, pitch, width } = this.#layout;
    const [x, y] = [offsetX, offsetY].map((at) => (at * width) / this.#canvas.clientWidth);
    const holds = (square) =>
      x >= square.x && x < square.x + pitch && y >= square.y && y < square.y + pitch;
    const host = hosts.find(({ squares }) => squares.some(holds));
    if (!host) return null;
    const device = host.squares.findIndex(holds);
    return [host, device, 1 - (y - host.squares[device].y) / (pitch - 1)];
  }

  /** A finger has no hover, so its first tap only points. */
  #press(event) {
    const before = this.#use;
    this.#point(this.#under(event));
    if (event.button === 0 && (event.pointerType !== "touch" || before === this.#use)) this.#open();
  }

  /** Point at the next of the jobs on this host. */
  #pointAtNextJob() {
    const host = this.#hosts.get(this.#cursor?.name);
    const jobs = (this.#cursor?.squares ?? []).flatMap((_, device) =>
      bandsOf(host, device)
        .filter(({ use }) => use.id && use.kind === "job" && (use.devices[0] ?? 0) === device)
        .map(({ use, from, to }) => ({ use, spot: [this.#cursor, device, (from + to) / 2] })),
    );
    const next = jobs[(jobs.findIndex(({ use }) => use === this.#use) + 1) % jobs.length];
    if (next) this.#point(next.spot);
  }

  #open() {
    const { id, kind } = this.#use ?? {};
    if (id) location.hash = kind === "booking" ? link("/bookings") : link(`/jobs/${id}`);
  }

  #key(event) {
    if (event.key === "Enter") return this.#open();
    if (event.key !== " " && !ARROWS[event.key]) return;
    event.preventDefault();
    if (event.key === " ") return this.#pointAtNextJob();
    const [across, down] = ARROWS[event.key];
    const from = (this.#cursor ?? this.#layout.hosts[0]).squares[0];
    const distance = ({ squares: [{ x, y }] }) => {
      const [dx, dy] = [x - from.x, y - from.y];
      const ahead = dx * across + dy * down;
      return ahead > 0 ? ahead + 10 * Math.abs(dx * down + dy * across) : Infinity;
    };
    const next = this.#layout.hosts.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    if (distance(next) < Infinity) this.#point([next, 0]);
  }
}

function describe({
  gpu,
  gpus,
  hosts,
  sub_blocks,
  topology,
  nvlink_domains,
  instance_type,
  reservation,
}) {
  const words = [];
  if (topology)
    words.push(`${gpu} pod`, topology.join("×"), sub_blocks > 1 && plural(sub_blocks, "cube"));
  else if (nvlink_domains)
    words.push(gpu, `${plural(sub_blocks, "NVLink domain")} of ${hosts * gpus}`);
  else words.push(gpus > 1 ? gpu : instance_type, gpus > 1 && plural(hosts * sub_blocks, "host"));
  return [...words, reservation && `reserved as ${reservation}`].filter(Boolean).join(" · ");
}
