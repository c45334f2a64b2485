// The files that an attempt left, each with a button that downloads it.

import { download, get } from "./api.js";
import { actionButton } from "./dialog.js";
import { h, patch } from "./dom.js";
import { count, size } from "./format.js";
import { card, prose, table } from "./parts.js";

const AT_ONCE = 100;
const LISTING = /^more-outputs-\d+\.json$/;

/** Of a job with very many outputs, `named` has some, and listings of the rest. */
export async function filesCard(path, query, named) {
  const listings = named.filter(({ name }) => LISTING.test(name));
  const bundled = await Promise.all(
    listings.map(({ name }) => get(`${path}/file`, { ...query, name })),
  );
  const isLog = ({ name }) => name === "job.log";
  const files = [named.filter(isLog), named.filter((file) => !isLog(file)), ...bundled].flat();
  const list = h("div");
  const hint = "Find a file";
  const oninput = () => show(AT_ONCE);
  const filter = h("input", { placeholder: hint, "aria-label": hint, oninput });

  function show(most) {
    const wanted = filter.value.toLowerCase();
    const found = files.filter(({ name }) => name.toLowerCase().includes(wanted));
    const more = h(
      "div.send.more",
      h("button", { onclick: () => show(most + 5 * AT_ONCE) }, "Show more"),
      h("span.faint", prose(`${count(most)} of ${count(found.length)}. \`podyard pull\` gets all.`)),
    );
    patch(
      list,
      found.length ? table(columns(path, query), found.slice(0, most)) : h("p.faint", "No files."),
      found.length > most && more,
    );
  }

  show(AT_ONCE);
  return card("Files", files.length > AT_ONCE && filter, list);
}

function columns(path, query) {
  const save = ({ name }) => {
    const fetch = () => download(`${path}/file`, { ...query, name }, name.split("/").pop());
    return actionButton("Download", fetch, { "aria-label": `Download ${name}` });
  };
  return [
    ["Name", "mono note", ({ name }) => h("bdi", { title: name }, name)],
    [
      "SHA-256",
      "mono faint minor",
      ({ digest }) => h("span", { title: digest }, digest.slice(7, 19)),
    ],
    ["Size", "number", (file) => size(file.size)],
    ["", "number", save],
  ];
}
