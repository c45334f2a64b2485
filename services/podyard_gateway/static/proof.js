// What a sound certificate proves, and what it does not.

import { h } from "./dom.js";
import { clock, count, day, devices, duration, hosts, size } from "./format.js";
import { facts, prose } from "./parts.js";

const SOUND = "The signature is sound, and the statement is in this yard's log.";
const LIMITS =
  "It does not prove that the result is right, or that the operator is honest: the yard checked " +
  "this against its own key. `podyard verify` checks it offline, against a key that you keep.";

const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

export const outcome = (said) => said.outcome.replaceAll("_", " ");

export const limitsNote = () => h("p.faint", prose(LIMITS));

export const hardwareNote = (simulated) =>
  simulated
    ? h(
        "p.verdict.warn",
        h("b", "Simulated."),
        " The devices were simulated on a CPU, and the root of trust is software.",
      )
    : h(
        "p.verdict",
        h("b", "Real hardware,"),
        " by its worker's signed word. The root of trust is software.",
      );

/** Where more than the certificate was checked, `claim` says so, and the rest show what. */
export function proofView(
  { simulated, predicate: said, origin, index, log_size },
  { claim = SOUND, earlier, files } = {},
) {
  const at = (time) => `${day(time)} ${clock(time, true)}`;
  const used = devices({ ...said, slice: said.slice && { shape: said.slice } });
  const tax = said.price.taxIncluded ? `, ${said.price.taxIncluded.name} included` : "";
  const command = (said.image?.command ?? said.task.argv)?.map(quoted).join(" ");
  return h(
    "div.proof",
    h("p.verdict.good", h("b", "Verified."), " ", claim),
    hardwareNote(simulated),
    facts({
      Job: `${said.job} of ${said.org}, attempt ${said.attempt}`,
      Task: command ? h("code", command) : said.task.kind,
      Image: said.image?.name,
      Volumes: said.task.volumes?.length
        ? `${said.task.volumes.join(" ")}, whose contents are not certified`
        : null,
      Resumed:
        said.task.resume && `from the checkpoint of ${said.task.resume}, which is not certified`,
      Sandbox: said.sandbox && sandbox(said.sandbox),
      Entered: said.entered && prose("its owner ran other commands in it, with `podyard exec`"),
      Outcome: [outcome(said), said.reason].filter(Boolean).join(". "),
      "Ran on": `${used} on ${said.instanceType} in ${said.zone} (${hosts(said.hosts)})`,
      When: `${at(said.startedAt)} to ${at(said.endedAt)}`,
      Reset: reset(said),
      Charge: `${said.price.currency} ${said.charge} for ${duration(said.billedSeconds)}${tax}`,
      Log: `entry ${count(index + 1)} of ${count(log_size)} in ${origin}`,
      Earlier: earlier,
    }),
    files,
    limitsNote(),
  );
}

function sandbox({ enabled, tool, network }) {
  if (!enabled) return h("b.warn", "None: the operator had turned it off");
  if (network === "outbound") return `${tool}, with an outbound network only`;
  return `${tool}, ${network ? "with" : "without"} a network`;
}

function reset({ sandbox, reset: { methods, zeroedBytes } }) {
  const steps = [
    sandbox?.enabled && "a new sandbox, with nothing of any earlier job",
    zeroedBytes && `${methods.join("; ")} (${size(zeroedBytes)})`,
  ];
  return steps.filter(Boolean).join("; ") || "no earlier job had left anything in device memory";
}
