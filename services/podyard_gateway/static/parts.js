// The pieces that pages share.

import { h, patch } from "./dom.js";
import { session } from "./session.js";

export const link = (path, query = {}) => {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#${path}${search.size ? "?" : ""}${search}`;
};

export const badge = (state) =>
  h("span.state", { "data-state": state }, state.replaceAll("_", " "));

/** A message, with the commands between its backticks set as code. */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p", advice));

export const problem = (error) => h("p.problem", { role: "alert" }, prose(error.message));

export const card = (title, ...body) => h("section.card", h("h2", title), body);

export const figure = (label, value, note, href) =>
  h(
    href ? "a.figure" : "div.figure",
    { href },
    h("span", label),
    h("b", value),
    note && h("small", note),
  );

/** Labelled values, but for the empty ones. */
export const facts = (values) =>
  h(
    "dl.facts",
    Object.entries(values)
      .filter(([, value]) => value || value === 0)
      .map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

/**
 * Each column is `[title, classes, row => cell]`, or false. A click on a row follows its `a.row`.
 * `keyOf` tells rows apart, so that the focus stays with its row when others come and go.
 */
export function table(columns, rows, keyOf = (row) => row.id ?? row.name) {
  const shown = columns.filter(Boolean);
  const follow = (event) => {
    if (event.target.closest("a, button") || !getSelection().isCollapsed) return;
    event.target.closest("tr")?.querySelector("a.row")?.click();
  };
  const cells = (row) => shown.map(([, kind, cell]) => h("td", { class: kind }, cell(row)));
  return h(
    "div.scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          shown.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title)),
        ),
      ),
      h(
        "tbody",
        { onclick: follow },
        rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row))),
      ),
    ),
  );
}

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

export const options = (choices, chosen) =>
  Object.entries(choices).map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );

/** Links between views of one page. */
export const tabs = (label, choices, chosen, href) =>
  h(
    "nav.tabs",
    { "aria-label": label },
    Object.entries(choices).map(([value, text]) =>
      h("a", { href: href(value), "aria-current": value === chosen && "true" }, text),
    ),
  );

/**
 * A form that shows its refusals. `send` gets its values and a key, which stays the same until they
 * change, so that sending it again after a lost reply does nothing twice.
 */
export function form(action, send, ...fields) {
  const outcome = h("div.outcome");
  const button = h("button.primary", action);
  let key = null;
  async function onsubmit(event) {
    event.preventDefault();
    key ??= `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
    button.disabled = true;
    patch(outcome);
    try {
      await send(Object.fromEntries(new FormData(event.target)), key);
      key = null;
    } catch (error) {
      patch(outcome, problem(error));
    }
    button.disabled = false;
  }
  return h(
    "form",
    { onsubmit, oninput: () => (key = null) },
    fields,
    h("div.send", button),
    outcome,
  );
}

/** Why this visitor cannot do `what`, or null. */
export function barred(what) {
  if (!session.org)
    return empty("Choose an org", `Pick one at the top of the page to ${what} for it.`);
  if (session.mayChange) return null;
  return empty("You are a viewer", `Only a member or an admin can ${what}.`);
}

export const onlyForTheOperator = (what) =>
  !session.isOperator && empty("For the operator", `Only the yard's operator can ${what}.`);

/** A place for a sentence on what has just been done. `report` puts it there, and calls `then`. */
export function receipt(then) {
  const element = h("div", { role: "status" });
  function report(news) {
    patch(element, h("p.verdict.good", news));
    element.scrollIntoView({ block: "nearest" });
    then();
  }
  return { element, report };
}

/** The pager of a list whose reply has a `next`. */
export const pager = (path, query, next, [first, onward] = ["Newest", "Older"]) =>
  (Boolean(query.before) || next !== null) &&
  h(
    "nav.pager",
    { "aria-label": "Pages" },
    query.before && h("a.button", { href: link(path, { ...query, before: null }) }, first),
    next !== null && h("a.button", { href: link(path, { ...query, before: next }) }, onward),
  );
