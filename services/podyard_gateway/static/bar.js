// The bar at the top, and the notice under it.

import { h, patch } from "./dom.js";
import { feed } from "./feed.js";
import { showKeys } from "./keys.js";
import { options } from "./parts.js";
import { session } from "./session.js";
import { toggleTheme } from "./theme.js";

const SECTIONS = ["Fleet", "Jobs", "Run", "Bookings", "Credit", "Verify", "Storage"];
const OPERATORS_SECTIONS = ["Hosts", "Usage"];

export function showBar(section) {
  const brand = h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), "Podyard");
  patch(document.querySelector("#bar"), brand, session.me && [navigation(section), tools()]);
  const lost = feed.lost && session.token;
  patch(document.querySelector("#notice"), lost ? "Connection lost. Trying again…" : null);
}

function navigation(section) {
  const entry = (title) => {
    const name = title.toLowerCase();
    return h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, title);
  };
  const titles = session.isOperator ? [...SECTIONS, ...OPERATORS_SECTIONS] : SECTIONS;
  return h("nav", { "aria-label": "Sections" }, titles.map(entry));
}

function tools() {
  const { org, user, role } = session.me;
  const tool = (label, onclick, sign) =>
    h("button.plain", { onclick, title: label, "aria-label": label }, sign);
  return h(
    "div.tools",
    h(
      "span.state.minor",
      { "data-state": feed.lost ? "failed" : "live" },
      feed.lost ? "offline" : "live",
    ),
    session.isOperator && orgChooser(),
    h("span.who", { title: role }, org ? `${user}@${org}` : user),
    tool("Light or dark", toggleTheme, "◐"),
    tool("Keys", showKeys, "?"),
    h("button.plain", { onclick: () => session.signOut() }, "Sign out"),
  );
}

function orgChooser() {
  const choices = { "": "All orgs", ...Object.fromEntries(session.orgs.map((org) => [org, org])) };
  const onchange = ({ target }) => {
    session.choose(target.value);
    dispatchEvent(new Event("orgchange"));
  };
  return h("select", { "aria-label": "Org", onchange }, options(choices, session.chosen));
}
