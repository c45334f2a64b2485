// The one place where anything leaves the browser: a file is sent only if it is a certificate.

import { post } from "../api.js";
import { size } from "../format.js";
import { unreadable } from "./tree.js";

export const CERTIFICATE = "certificate.json";

const FIELDS = ["mediaType", "dsseEnvelope", "publicKey", "tlogProof"];
const MOST_BYTES = 16 << 20;

/** A verdict, where any other error means that none was reached. */
export class NotVerified extends Error {
  constructor(message, files = []) {
    super(message);
    this.files = files;
  }
}

/** The file's text, or null if it does not have the form of a certificate. */
export async function certificateText(file, path = file.name) {
  if (file.size > MOST_BYTES) return null;
  const bytes = await file.arrayBuffer().catch((error) => Promise.reject(unreadable(path, error)));
  try {
    const text = decode(bytes);
    const parsed = JSON.parse(text);
    return FIELDS.every((field) => field in parsed) ? text : null;
  } catch {
    return null;
  }
}

/** What the certificate proves, by the yard's key. */
export async function prove(file, path) {
  const text = await certificateText(file, path);
  if (text === null) {
    const why =
      file.size > MOST_BYTES
        ? `it is over ${size(MOST_BYTES)}`
        : `it is not JSON with the fields ${FIELDS.join(", ")}`;
    throw new NotVerified(`${path}: This is not a certificate: ${why}.`);
  }
  return post("/verify", new Blob([text])).catch((error) => {
    throw error.code === "not_verified" ? new NotVerified(`${path}: ${error.message}`) : error;
  });
}

/** The paths that a certificate's text names. Nothing has checked them. */
export function claimedPaths(text) {
  try {
    const payload = JSON.parse(text).dsseEnvelope.payload.replaceAll("-", "+").replaceAll("_", "/");
    const bytes = Uint8Array.from(atob(payload), (letter) => letter.charCodeAt(0));
    return JSON.parse(new TextDecoder().decode(bytes)).subject.map(({ name }) => String(name));
  } catch {
    return [];
  }
}

/** Text as editors and shells save it: UTF-8, or UTF-16 or UTF-32 with a byte order mark. */
function decode(bytes) {
  const view = new DataView(bytes);
  for (const littleEndian of [true, false]) {
    if (view.getUint32(0, littleEndian) === 0xfeff) {
      const letter = (_, at) => String.fromCodePoint(view.getUint32(4 + 4 * at, littleEndian));
      return Array.from({ length: bytes.byteLength / 4 - 1 }, letter).join("");
    }
    if (view.getUint16(0, littleEndian) === 0xfeff) {
      return new TextDecoder(littleEndian ? "utf-16le" : "utf-16be").decode(bytes);
    }
  }
  return new TextDecoder().decode(bytes);
}
