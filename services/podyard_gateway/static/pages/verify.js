// Drop a certificate, and see what it proves.

import { post } from "../api.js";
import { h, patch } from "../dom.js";
import { problem, prose } from "../parts.js";
import { proofView } from "../proof.js";

export function verify({ signal }) {
  const result = h("div");
  const check = async (files) => {
    if (files.length) patch(result, h("section.card", await examine(files).catch(problem)));
  };
  const onchange = ({ target }) => {
    check([...target.files]);
    target.value = "";
  };
  const zone = h(
    "label.drop",
    h("input", { type: "file", multiple: true, onchange }),
    h("b", "Drop a certificate here, or choose one"),
    h(
      "span",
      prose(
        "`podyard pull` writes it as certificate.json. Add the job's files to check them too; they stay in this browser.",
      ),
    ),
  );
  const drag = (event) => {
    event.preventDefault();
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") check([...event.dataTransfer.files]);
  };
  for (const kind of ["dragover", "dragleave", "drop"]) addEventListener(kind, drag, { signal });
  return [h("div.slim.stack", h("div.head", h("h1", "Verify a certificate")), zone, result)];
}

async function examine(files) {
  const certificate =
    files.length === 1 ? files[0] : files.find(({ name }) => /^certificate.*\.json$/i.test(name));
  if (!certificate) throw new Error("None of these files is named certificate.json.");
  const proof = await post("/verify", certificate);
  const others = files.filter((file) => file !== certificate);
  const digests = await Promise.all(others.map(digest));
  const vouched = new Set(Object.values(proof.subjects));
  const strangers = others.filter((_, at) => !vouched.has(digests[at])).map(({ name }) => name);
  const mismatch = `The certificate does not vouch for ${strangers.join(", ")}: changed, or not this job's.`;
  return [
    strangers.length > 0 && h("p.problem", { role: "alert" }, mismatch),
    proofView(proof, new Set(digests)),
  ];
}

async function digest(file) {
  const bytes = new Uint8Array(await crypto.subtle.digest("SHA-256", await file.arrayBuffer()));
  return `sha256:${[...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
