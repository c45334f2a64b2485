// The rules of `podyard verify` for a pulled folder. One table of cases tests both.
//
// A job that passes is `{proof, files, earlier}`, where `earlier` has its other attempts.
// `onProgress` is told what is being checked, and may throw to stop the work.

import { CERTIFICATE, NotVerified, prove } from "./certificate.js";
import { compareFiles, expectedFiles } from "./files.js";
import { filesIn, isFile, isFolder } from "./tree.js";

export const ATTEMPTS = "attempts";

/** The jobs in a folder: one, or those of a booking, an array or a label. */
export async function verifyFolder(folder, place, onProgress) {
  if (holdsManyJobs(folder)) return verifyJobs(folder, place, null, onProgress);
  return [await verifyJob(folder, place, onProgress)];
}

export const hasCertificate = (entry) => isFolder(entry) && entry.has(CERTIFICATE);

export function holdsManyJobs(folder) {
  if (!isFolder(folder) || hasCertificate(folder)) return false;
  const holdsIndexes = (entry) =>
    isFolder(entry) && [...entry].some(([name, each]) => /^\d/.test(name) && hasCertificate(each));
  return [...folder].some(
    ([name, entry]) => /^(job-.*|\d+)$/.test(name) && (hasCertificate(entry) || holdsIndexes(entry)),
  );
}

/** The files that the last attempt's certificate must account for, by path. */
export const lastAttemptsFiles = (folder) =>
  new Map([...filesIn(folder)].filter(([path]) => !path.startsWith(`${ATTEMPTS}/`)));

/** Each must be of the same job as `proof`, and lie in the folder of its number. */
export async function verifyEarlierAttempts(folder, place, proof, onProgress) {
  const earlier = [];
  for (const [name, entry] of inOrder(folder.get(ATTEMPTS))) {
    const inner = `${place}/${ATTEMPTS}/${name}`;
    const attempt = await verifyAttempt(entry, inner, (all) => new Map(filesIn(all)), onProgress);
    const { job, attempt: number } = attempt.proof.predicate;
    if (job !== proof.predicate.job || String(number) !== name) {
      throw new NotVerified(`${inner} holds attempt ${number} of ${job}, which belongs elsewhere.`);
    }
    earlier.push(attempt);
  }
  return earlier;
}

async function verifyJobs(root, place, array, onProgress) {
  const jobs = [];
  for (const [name, entry] of inOrder(root)) {
    const inner = `${place}/${name}`;
    if (array === null && holdsManyJobs(entry)) {
      jobs.push(await verifyJobs(entry, inner, name, onProgress));
      continue;
    }
    const verified = await verifyJob(entry, inner, onProgress);
    const { job } = verified.proof.predicate;
    if (!belongs(String(job), name, array)) {
      throw new NotVerified(`${inner} holds another job, ${job}.`);
    }
    jobs.push(verified);
  }
  return jobs.flat();
}

/** A job's folder is named by its id, or by its index in an array. */
function belongs(job, folderName, array) {
  if (job === folderName) return true;
  const [, itsArray, index] = job.match(/^(.+)_(0|[1-9]\d{0,9})$/) ?? [];
  return index === folderName && (array === null || array === itsArray);
}

async function verifyJob(folder, place, onProgress) {
  const last = await verifyAttempt(folder, place, lastAttemptsFiles, onProgress);
  return { ...last, earlier: await verifyEarlierAttempts(folder, place, last.proof, onProgress) };
}

async function verifyAttempt(folder, place, filesOf, onProgress) {
  if (!isFolder(folder) || !isFile(folder.get(CERTIFICATE))) {
    throw new NotVerified(`${place} has no ${CERTIFICATE}, so nothing vouches for it.`);
  }
  onProgress(place);
  const proof = await prove(folder.get(CERTIFICATE), `${place}/${CERTIFICATE}`);
  const found = filesOf(folder);
  found.delete(CERTIFICATE);
  const expected = await expectedFiles(proof, found, onProgress);
  return { proof, files: await compareFiles(place, expected, found, onProgress) };
}

/** Shorter names come first, so that numbers are in order. */
const inOrder = (folder) =>
  isFolder(folder) ? [...folder].sort(([a], [b]) => a.length - b.length || (a < b ? -1 : 1)) : [];
