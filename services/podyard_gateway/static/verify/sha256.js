// SHA-256 (FIPS 180-4) of a file, a slice at a time. The browser's own takes only a whole buffer.

const SLICE_BYTES = 4 << 20;
const BLOCK_BYTES = 64;

const PRIMES = [];
for (let number = 2; PRIMES.length < 64; number++) {
  if (PRIMES.every((prime) => number % prime)) PRIMES.push(number);
}
const fractionBits = (root) => Math.floor((root % 1) * 2 ** 32);
const START = Int32Array.from(PRIMES.slice(0, 8), (prime) => fractionBits(Math.sqrt(prime)));
const ROUNDS = Int32Array.from(PRIMES, (prime) => fractionBits(Math.cbrt(prime)));

/** `sha256:` and the hash in hex. `onSlice` is told the bytes done, and may throw to stop it. */
export async function sha256(file, onSlice) {
  const state = START.slice();
  for (let done = 0; ; done += SLICE_BYTES) {
    onSlice(done);
    const slice = await file.slice(done, done + SLICE_BYTES).arrayBuffer();
    const isLast = slice.byteLength < SLICE_BYTES;
    const blocks = new DataView(isLast ? padded(slice, done + slice.byteLength) : slice);
    for (let at = 0; at < blocks.byteLength; at += BLOCK_BYTES) absorb(state, blocks, at);
    if (isLast) break;
  }
  const words = [...state].map((word) => (word >>> 0).toString(16).padStart(8, "0"));
  return `sha256:${words.join("")}`;
}

/** The last slice, a one bit, zeros, and the whole file's length in bits. */
function padded(slice, fileBytes) {
  const bytes = new Uint8Array(Math.ceil((slice.byteLength + 9) / BLOCK_BYTES) * BLOCK_BYTES);
  bytes.set(new Uint8Array(slice));
  bytes[slice.byteLength] = 0x80;
  new DataView(bytes.buffer).setBigUint64(bytes.length - 8, BigInt(fileBytes) * 8n);
  return bytes.buffer;
}

const schedule = new Int32Array(64);

const rotate = (word, by) => (word >>> by) | (word << (32 - by));

function absorb(state, blocks, at) {
  for (let round = 0; round < 16; round++) schedule[round] = blocks.getInt32(at + 4 * round);
  for (let round = 16; round < 64; round++) {
    const far = schedule[round - 15];
    const near = schedule[round - 2];
    const sigma0 = rotate(far, 7) ^ rotate(far, 18) ^ (far >>> 3);
    const sigma1 = rotate(near, 17) ^ rotate(near, 19) ^ (near >>> 10);
    schedule[round] = schedule[round - 16] + sigma0 + schedule[round - 7] + sigma1;
  }
  let { 0: a, 1: b, 2: c, 3: d, 4: e, 5: f, 6: g, 7: h } = state;
  for (let round = 0; round < 64; round++) {
    const sum0 = rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22);
    const sum1 = rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25);
    const choice = (e & f) ^ (~e & g);
    const majority = (a & b) ^ (a & c) ^ (b & c);
    const mixed = (h + sum1 + choice + ROUNDS[round] + schedule[round]) | 0;
    h = g;
    g = f;
    f = e;
    e = (d + mixed) | 0;
    d = c;
    c = b;
    b = a;
    a = (mixed + sum0 + majority) | 0;
  }
  state[0] += a;
  state[1] += b;
  state[2] += c;
  state[3] += d;
  state[4] += e;
  state[5] += f;
  state[6] += g;
  state[7] += h;
}
