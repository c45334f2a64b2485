// Comparing one attempt's files with its certificate, as podyard.certificates.verify does.

import { count, size } from "../format.js";
import { NotVerified } from "./certificate.js";
import { sha256 } from "./sha256.js";
import { unreadable } from "./tree.js";

const FAULTS = ["changed", "missing", "extra"];
const MOST_NAMED = 10;
const AT_ONCE = 8;

/** Files that are added one at a time are compared again at each, but read only once. */
const digests = new WeakMap();

/** The digest of each path. A listing that is a subject, and is intact, vouches for its files. */
export async function expectedFiles(proof, found, onProgress) {
  const subjects = new Map(Object.entries(proof.subjects));
  const listed = [];
  for (let number = 1; ; number++) {
    const path = `more-outputs-${number}.json`;
    if (!subjects.has(path)) return new Map([...listed.flat(), ...subjects]);
    const file = found.get(path);
    if (file && (await digestOf(file, path, onProgress)) === subjects.get(path)) {
      listed.push(readListing(await file.text()));
    }
  }
}

/** Each file's `path`, `state` and certified `digest`. It throws unless all of them match. */
export async function compareFiles(place, expected, found, onProgress) {
  const paths = [...new Set([...expected.keys(), ...found.keys()])].sort();
  const files = paths.map((path) => ({ path, digest: expected.get(path) }));
  async function stateOf({ path, digest }) {
    if (!digest) return "extra";
    if (!found.has(path)) return "missing";
    return (await digestOf(found.get(path), path, onProgress)) === digest ? "matches" : "changed";
  }
  const waiting = files.values();
  async function lane() {
    for (const file of waiting) file.state = await stateOf(file);
  }
  await Promise.all(Array.from({ length: AT_ONCE }, lane));

  const inState = (wanted) => files.filter(({ state }) => state === wanted);
  const faults = FAULTS.map(inState).filter(({ length }) => length);
  if (!faults.length) return files;
  throw new NotVerified(
    `The files in ${place} are not those in its certificate (${faults.map(named).join("; ")}).`,
    [...faults.flat(), ...inState("matches")],
  );
}

function named(files) {
  const paths = files.slice(0, MOST_NAMED).map(({ path }) => path);
  const more = files.length > MOST_NAMED ? ` and ${count(files.length - MOST_NAMED)} more` : "";
  return `${files[0].state}: ${paths.join(", ")}${more}`;
}

async function digestOf(file, path, onProgress) {
  if (digests.has(file)) return digests.get(file);
  const tell = (done) => onProgress(done ? `${path}, ${size(done)} of ${size(file.size)}` : path);
  const digest = await sha256(file, tell).catch((error) => Promise.reject(unreadable(path, error)));
  digests.set(file, digest);
  return digest;
}

/** A worker wrote it, and nobody else has checked it. */
function readListing(text) {
  try {
    return JSON.parse(text).map(({ name, digest, size: bytes }) => {
      const leaves = name.split("/").some((part) => ["", ".", ".."].includes(part));
      const isOutput = name.startsWith("outputs/") && !leaves && !name.includes("\0");
      if (isOutput && typeof digest === "string" && Number.isInteger(bytes) && bytes >= 0) {
        return [name, digest];
      }
      throw new Error(`${name.slice(0, 200)} cannot be an output`);
    });
  } catch (error) {
    throw new NotVerified(`A listing of outputs is damaged: ${error.message}.`);
  }
}
