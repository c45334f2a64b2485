// What the org keeps: its volumes, and the names of its secrets.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { moment, plural, size } from "../format.js";
import { keepFresh } from "../live.js";
import { card, empty, prose, table } from "../parts.js";
import { session } from "../session.js";

export function storage(page) {
  if (!session.org) return [empty("Choose an org", "Pick one at the top of the page.")];
  const body = h("div.stack.stacked");
  keepFresh(page, async () => {
    const [{ volumes }, { secrets }] = await Promise.all([get("/volumes"), get("/secrets")]);
    patch(
      body,
      card("Volumes", list(VOLUMES, volumes, "podyard volume create NAME")),
      card(
        "Secrets",
        list(SECRETS, secrets, "podyard secret set NAME"),
        h("p.faint.more", "Only jobs are given a secret's values."),
      ),
    );
  });
  return [h("div.head", h("h1", "Storage")), body];
}

const list = (columns, rows, command) =>
  rows.length ? table(columns, rows) : h("p.faint", prose(`None yet. \`${command}\` makes one.`));

const owner = ({ user, shared }) => `${user ?? "the operator"}${shared ? ", shared" : ""}`;

const VOLUMES = [
  ["Name", "mono name", ({ name }) => h("bdi", { title: name }, name)],
  ["Owner", "", owner],
  ["Size", "number", (volume) => volume.size !== null && size(volume.size)],
  ["Holds", "number", ({ files }) => files !== null && plural(files, "file")],
  ["You can", "words", ({ writable }) => (writable ? "read and write" : "read")],
];

const SECRETS = [
  ["Name", "mono name", ({ name }) => h("bdi", { title: name }, name)],
  ["Owner", "", owner],
  ["Set", "", (secret) => moment(secret.set_at)],
  ["Variables", "mono words", ({ variables }) => variables.join(", ")],
];
