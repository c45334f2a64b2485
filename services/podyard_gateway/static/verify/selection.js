// What the drops so far ask to have checked. It is either a whole folder, `{folder, place}`, or a
// certificate and whatever came with it or after it, `{certificate, beside}`.

import { CERTIFICATE, certificateText, claimedPaths, prove } from "./certificate.js";
import { compareFiles, expectedFiles } from "./files.js";
import {
  ATTEMPTS,
  hasCertificate,
  holdsManyJobs,
  lastAttemptsFiles,
  verifyEarlierAttempts,
  verifyFolder,
} from "./folders.js";
import { baseName, isFile, isFolder } from "./tree.js";

const OUTPUTS = "outputs";
const PLACE = "this selection";

/** The selection after a drop, which adds to a certificate's files or else starts afresh. */
export async function select(before, dropped) {
  if (before?.certificate && (await addsTo(before.certificate, dropped))) {
    return { certificate: before.certificate, beside: new Map([...before.beside, ...dropped]) };
  }
  const [[name, entry]] = dropped;
  if (dropped.size === 1) {
    if (isFolder(entry)) return { folder: entry, place: name };
    return { certificate: entry, beside: new Map() };
  }
  if (!isFile(dropped.get(CERTIFICATE))) return { folder: dropped, place: PLACE };
  const beside = new Map([...dropped].filter(([each]) => each !== CERTIFICATE));
  return { certificate: dropped.get(CERTIFICATE), beside };
}

/** Its jobs, as `verifyFolder` gives them. A certificate alone has no `files`. */
export async function verifySelection({ folder, place, certificate, beside }, onProgress) {
  if (folder) return verifyFolder(folder, place, onProgress);
  onProgress(certificate.name);
  const proof = await prove(certificate, certificate.name);
  if (!beside.size) return [{ proof }];
  const given = lastAttemptsFiles(beside);
  const expected = await expectedFiles(proof, given, onProgress);
  const found = isFolder(beside.get(OUTPUTS)) ? given : placed(given, expected);
  const files = await compareFiles(PLACE, expected, found, onProgress);
  return [{ proof, files, earlier: await verifyEarlierAttempts(beside, PLACE, proof, onProgress) }];
}

/** A file that the held certificate names is the job's, even if it is itself a certificate. */
async function addsTo(certificate, dropped) {
  const held = await certificateText(certificate).catch(() => null);
  if (held === null || holdsManyJobs(dropped)) return false;
  const claimed = claimedPaths(held);
  const [[name, entry]] = dropped;
  if (dropped.size === 1 && isFolder(entry)) {
    if (hasCertificate(entry)) return claimed.includes(`${name}/${CERTIFICATE}`);
    return name === OUTPUTS || name === ATTEMPTS;
  }
  const candidate = dropped.size === 1 ? entry : dropped.get(CERTIFICATE);
  if (!isFile(candidate)) return true;
  const text = await certificateText(candidate);
  if (claimed.map(baseName).includes(candidate.name)) return text !== held;
  return text === null && candidate.name !== CERTIFICATE;
}

/** Outputs that came without their folder go where their names say, if that is just one place. */
function placed(given, expected) {
  const byName = Map.groupBy(expected.keys(), baseName);
  const found = new Map();
  for (const [name, file] of given) {
    const namesakes = byName.get(name) ?? [];
    const places = [name, `${OUTPUTS}/${name}`, namesakes.length === 1 && namesakes[0]];
    found.set(places.find((path) => expected.has(path) && !found.has(path)) ?? name, file);
  }
  return found;
}
