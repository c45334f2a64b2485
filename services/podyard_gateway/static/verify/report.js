// The verdict on a selection, with the files or jobs that it rests on.

import { h } from "../dom.js";
import { count } from "../format.js";
import { table } from "../parts.js";
import { hardwareNote, limitsNote, outcome, proofView } from "../proof.js";
import { NotVerified } from "./certificate.js";

const MOST_ROWS = 200;
const UNSEEN = "A browser does not see symbolic links, so any that were added are not counted.";

export const verifiedView = (jobs) => (jobs.length === 1 ? jobView(jobs[0]) : jobsView(jobs));

/** Its message has the names of files, so it is shown as it is and not as prose. */
export function failureView(error) {
  const isVerdict = error instanceof NotVerified;
  const title = isVerdict ? "Not verified." : "Could not check.";
  return h(
    "div.proof",
    h("p.problem", { role: "alert" }, h("b", title), " ", error.message),
    isVerdict && error.files.length > 0 && filesTable(error.files),
  );
}

function jobView({ proof, files, earlier }) {
  if (!files) {
    return proofView(proof, { claim: "The certificate is sound (no files were checked)." });
  }
  const attempts = earlier.map(({ proof: { predicate: said } }) => {
    return `attempt ${said.attempt} (${outcome(said)})`;
  });
  return proofView(proof, {
    claim: "The certificate is sound and so are its files.",
    earlier: attempts.join(", "),
    files: [filesTable(files), h("p.faint", UNSEEN)],
  });
}

function jobsView(jobs) {
  const columns = [
    ["Job", "mono note", ({ proof }) => proof.predicate.job],
    ["Outcome", "", ({ proof }) => outcome(proof.predicate)],
    ["Attempts", "number minor", ({ earlier }) => count(earlier.length + 1)],
    ["Files", "number", ({ files }) => count(files.length)],
  ];
  const claim = ` The certificates of ${count(jobs.length)} jobs are sound and so are their files.`;
  return h(
    "div.proof",
    h("p.verdict.good", h("b", "Verified."), claim),
    hardwareNote(jobs.some(({ proof }) => proof.simulated)),
    firstRows(columns, jobs),
    h("p.faint", UNSEEN),
    limitsNote(),
  );
}

function filesTable(files) {
  const columns = [
    ["File", "mono path", ({ path }) => h("bdi", path)],
    [
      "Certified SHA-256",
      "mono faint minor",
      ({ digest }) => digest && h("span", { title: digest }, digest.slice(7, 31)),
    ],
    ["Yours", "", ({ state }) => h(state === "matches" ? "b.good" : "b.fault", state)],
  ];
  return firstRows(columns, files);
}

const firstRows = (columns, rows) => [
  table(columns, rows.slice(0, MOST_ROWS)),
  rows.length > MOST_ROWS &&
    h("p.faint", `These are the first ${MOST_ROWS} of the ${count(rows.length)} that were checked.`),
];
