// Credit, spend over time, quotas, and a month's documents. For the operator, every org's balance.

import { download, get } from "../api.js";
import { spendChart } from "../charts/spending.js";
import { actionButton } from "../dialog.js";
import { h, patch } from "../dom.js";
import { day, money, monthAfter } from "../format.js";
import { keepFresh } from "../live.js";
import { card, figure, link, options, prose, table, tabs } from "../parts.js";
import { quotasCard } from "../quotas.js";
import { session } from "../session.js";

const RANGES = {
  hour: { title: "Hour", step_s: 60, steps: 60 },
  day: { title: "2 days", step_s: 3600, steps: 48 },
  month: { title: "30 days", step_s: 86400, steps: 30 },
};

export function credit(page) {
  const [body, papers] = [h("div.stack"), h("div")];
  const range = Object.hasOwn(RANGES, page.query.range) ? page.query.range : "day";
  // The address holds both choices, so that changing one keeps the other.
  const query = { range, month: page.query.month };
  keepFresh(page, async () => {
    if (!session.org) return patch(body, await everyOrg());
    const { step_s, steps } = RANGES[range];
    const [balance, spending, quotas] = await Promise.all([
      get("/balance"),
      get("/spending", { step_s, steps }),
      get("/quotas"),
    ]);
    const draw = () => patch(body, account(balance, spending, query), quotasCard(quotas));
    draw();
    patch(
      papers,
      documents(monthsSince(spending.first_month), query.month, (month) => {
        query.month = month;
        history.replaceState(null, "", link("/credit", query));
        draw();
      }),
    );
  });
  return [h("div.head", h("h1", "Credit")), h("div.stack", body, papers)];
}

function account(balance, spending, query) {
  const { currency, tax } = balance;
  const titles = Object.fromEntries(
    Object.entries(RANGES).map(([name, { title }]) => [name, title]),
  );
  const total = spending.steps.reduce((sum, step) => sum + Number(step.amount), 0);
  const topUp = `There is no credit to spend. The operator adds some with \`podyard admin credit ${balance.org} AMOUNT\`.`;
  return [
    balance.balance_ticks === 0 && h("p.verdict.warn", prose(topUp)),
    h(
      "div.figures",
      figure("Available", money(balance.available), currency),
      figure("Held", money(balance.held), "for running jobs' limits"),
      figure("Balance", money(balance.balance), "available and held"),
      figure(
        "Spent in all",
        money(balance.spent),
        tax && `with ${money(tax.amount)} of ${tax.name}`,
      ),
    ),
    h(
      "section.card",
      h(
        "div.head",
        h("h2", `Spent: ${currency} ${money(total)}`),
        h("span.spring"),
        tabs("Period", titles, query.range, (range) => link("/credit", { ...query, range })),
      ),
      spendChart(spending),
    ),
  ];
}

/** From this month back to `first`. */
function monthsSince(first) {
  const ordinal = (text) => 12 * Number(text.slice(0, 4)) + Number(text.slice(5, 7)) - 1;
  const length = Math.max(0, ordinal(day(Date.now())) - ordinal(first)) + 1;
  return Array.from({ length }, (_, later) => monthAfter(first, later)).reverse();
}

function documents(months, wanted, onChoose) {
  const choices = Object.fromEntries(months.map((each) => [each, each]));
  const month = h(
    "select",
    { name: "month", "aria-label": "Month", onchange: ({ target }) => onChoose(target.value) },
    options(choices, months.includes(wanted) ? wanted : months[0]),
  );
  const offer = (label, path, kind, query) =>
    actionButton(label, () => {
      const { value } = document.querySelector("select[name=month]");
      const name = `${kind}-${session.org}-${value}.${path.split(".")[1]}`;
      return download(path, { month: value, ...query }, name);
    });
  return card(
    "Statements and invoices",
    h(
      "div.send",
      month,
      offer("Statement, CSV", "/statement.csv", "statement"),
      offer("Statement, FOCUS 1.2", "/statement.csv", "focus", { format: "focus" }),
      offer("Invoice", "/invoice.html", "invoice"),
    ),
  );
}

async function everyOrg() {
  const { orgs } = await get("/orgs");
  const open = ({ org }) => {
    const onclick = (event) => {
      event.preventDefault();
      session.choose(org);
      dispatchEvent(new Event("orgchange"));
    };
    return h("a.row", { href: "#/credit", onclick }, org);
  };
  const users = (org) =>
    Object.entries(org.users)
      .map(([user, role]) => `${user} (${role})`)
      .join(", ");
  const columns = [
    ["Org", "", open],
    ["Users", "note", users],
    [`Balance, ${orgs[0]?.currency}`, "number", (org) => money(org.balance)],
  ];
  return [
    table(columns, orgs, ({ org }) => org),
    h(
      "p.faint",
      prose(
        "Open an org for its spending and documents. `podyard admin credit ORG AMOUNT` tops one up.",
      ),
    ),
  ];
}
