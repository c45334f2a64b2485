// Where each device of a block is drawn.
//
// A block is a grid of frames, one for each sub-block: a rack of hosts, a cube of a 3D pod with its
// four layers side by side, or a whole 2D pod. TPU hosts are numbered with the last axis fastest,
// and a host's chips with the first axis fastest, as the scheduler numbers them.

const CUBE = [4, 4, 4];
const TALL_PX = 210;
const SMALL_FLEET_SQUARES = 64;
const AMPLE_PITCH_PX = 36;
const LABEL = { height: 18, letterWidth: 7 };

const squaresOf = (block) => Math.max(1, block.gpus) * block.hosts * block.sub_blocks;

/** Whether a fleet leaves ample room: enough for large squares, and for its hosts' names. */
export const isSmall = (blocks) =>
  blocks.reduce((sum, block) => sum + squaresOf(block), 0) <= SMALL_FLEET_SQUARES;

/** Returns the size in pixels, the `frames`, and for each host a square for each device. */
export function layOut(block, room, isAmple) {
  if (isAmple && !block.topology && !block.nvlink_domains) return namedHosts(block, room);
  const pitch = isAmple ? AMPLE_PITCH_PX : pitchFor(squaresOf(block));
  const inner = block.topology ? pod(block, pitch) : rack(block, pitch);
  const pad = block.sub_blocks > 1 && !block.topology ? 3 : 0;
  const [width, height] = ["x", "y"].map(
    (axis) =>
      inner.flat().reduce((most, square) => Math.max(most, square[axis]), 0) + pitch - 1 + 2 * pad,
  );
  const gap = 4;
  const fit = Math.max(1, Math.floor((room + gap) / (width + gap)));
  const tall = Math.floor(Math.min(TALL_PX / (height + gap), Math.sqrt(block.sub_blocks)));
  const columns = Math.ceil(block.sub_blocks / Math.max(Math.ceil(block.sub_blocks / fit), tall));

  const frames = [];
  const hosts = [];
  for (let number = 0; number < block.sub_blocks; number++) {
    const x = (number % columns) * (width + gap);
    const y = Math.floor(number / columns) * (height + gap);
    if (pad) frames.push({ x, y, width, height });
    inner.forEach((squares, index) => {
      const placed = squares.map((square) => ({ x: square.x + x + pad, y: square.y + y + pad }));
      hosts.push({ name: `${block.name}/${number}/${index}`, squares: placed });
    });
  }
  const rows = Math.ceil(block.sub_blocks / columns);
  return {
    pitch,
    frames,
    hosts,
    width: columns * (width + gap) - gap,
    height: rows * (height + gap) - gap,
  };
}

/** Each host stands alone, with a `label` that says where its name goes above its devices. */
function namedHosts({ name, gpus, hosts, sub_blocks }, room) {
  const [pitch, gap] = [AMPLE_PITCH_PX, 12];
  const names = range(sub_blocks, (sub) => range(hosts, (host) => `${name}/${sub}/${host}`)).flat();
  const each = Math.max(1, gpus);
  const wide = Math.min(each, 8);
  const nameWidth = Math.max(0, ...names.map(({ length }) => length)) * LABEL.letterWidth;
  const width = Math.max(wide * pitch, Math.min(nameWidth, room));
  const height = LABEL.height + Math.ceil(each / wide) * pitch;
  const columns = Math.max(1, Math.min(names.length, Math.floor((room + gap) / (width + gap))));
  const placed = names.map((name, at) => {
    const [x, y] = [(at % columns) * (width + gap), Math.floor(at / columns) * (height + gap)];
    const squares = range(each, (device) => ({
      x: x + (device % wide) * pitch,
      y: y + LABEL.height + Math.floor(device / wide) * pitch,
    }));
    return { name, squares, label: { x, y, width } };
  });
  return {
    pitch,
    frames: [],
    hosts: placed,
    width: columns * (width + gap) - gap,
    height: Math.ceil(names.length / columns) * (height + gap) - gap,
  };
}

const pitchFor = (devices) =>
  [
    [64, 11],
    [256, 10],
    [2048, 5],
    [Infinity, 4],
  ].find(([most]) => devices <= most)[1];

const range = (length, make) => Array.from({ length }, (_, index) => make(index));

function rack({ gpus, hosts }, pitch) {
  const each = Math.max(1, gpus);
  const high = each >= 4 ? 2 : 1;
  const wide = Math.ceil(each / high);
  const gap = pitch > 6 ? 3 : 1;
  const inRow = Math.max(
    Math.ceil((pitch > 6 ? 16 : 12) / wide),
    Math.ceil(Math.sqrt((2 * hosts * high) / wide)),
  );
  return range(hosts, (host) =>
    range(each, (device) => ({
      x: (host % inRow) * (wide * pitch + gap) + (device % wide) * pitch,
      y: Math.floor(host / inRow) * (high * pitch + gap) + Math.floor(device / wide) * pitch,
    })),
  );
}

function pod({ topology, host_shape, hosts, gpus, sub_blocks }, pitch) {
  const cell = topology.length === 3 && sub_blocks > 1 ? CUBE : topology;
  const counts = cell.map((edge, axis) => edge / host_shape[axis]);
  return range(hosts, (host) => {
    const origin = digits(host, counts.toReversed()).reverse();
    return range(gpus, (chip) => {
      const [x, y, z = 0] = digits(chip, host_shape).map(
        (at, axis) => at + origin[axis] * host_shape[axis],
      );
      return { x: ((z % 2) * cell[0] + x) * pitch, y: (Math.floor(z / 2) * cell[1] + y) * pitch };
    });
  });
}

/** `number` in mixed radix, with the fastest digit first. */
function digits(number, radixes) {
  return radixes.map((radix) => {
    const digit = number % radix;
    number = Math.floor(number / radix);
    return digit;
  });
}
