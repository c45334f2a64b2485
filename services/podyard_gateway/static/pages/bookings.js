// Bookings, and a form that makes one.

import { get, post } from "../api.js";
import { actionButton, dialog } from "../dialog.js";
import { h, patch } from "../dom.js";
import { devices, duration, hosts, moment, money, secondsBetween } from "../format.js";
import { keepFresh } from "../live.js";
import { badge, barred, card, empty, field, form, link, pager, table } from "../parts.js";
import { session } from "../session.js";

export function bookings(page) {
  const list = h("div");
  const refresh = keepFresh(page, async () => {
    const found = await get("/bookings", { before: page.query.before, limit: 50 });
    const none = empty(
      "No bookings yet",
      "A booking sets devices aside for a window of time. Make one here, or with ",
      h("code", "podyard book"),
      ".",
    );
    patch(
      list,
      found.bookings.length ? rows(found.bookings, refresh) : none,
      pager("/bookings", page.query, found.next),
    );
  });
  const head = h(
    "div.head",
    h("h1", "Bookings"),
    h("span.faint", `Times are in ${session.me.timezone}.`),
  );
  return [
    head,
    h("div.stack", !barred("book") && card("Book devices", bookingForm(refresh)), list),
  ];
}

function rows(found, refresh) {
  function stop({ id, org, state }) {
    const effect =
      state === "booked"
        ? "It has not begun, so it is refunded."
        : "Its jobs end, and the time that is left is refunded.";
    const act = () => post(`/bookings/${id}/stop`, {}, { org }).then(refresh);
    const open = session.mayChange && ["booked", "active"].includes(state);
    return open && actionButton("Stop", act, { confirm: [`Stop ${id}?`, effect] });
  }
  return table(
    [
      [
        "Booking",
        "mono minor",
        ({ id }) => h("a.row", { href: link("/jobs", { q: id }), title: "Its jobs" }, id),
      ],
      !session.org && ["Org", "minor", (each) => each.org],
      ["Name", "name minor", (each) => h("bdi", each.name)],
      ["State", "", (each) => badge(each.state)],
      ["Devices", "", devices],
      ["From", "", (each) => moment(each.start)],
      ["For", "number minor", (each) => duration(secondsBetween(each.start, each.end))],
      [found[0].currency, "number minor", (each) => money(each.charge)],
      ["Hosts", "note minor", (each) => each.reason ?? hosts(each.hosts)],
      ["", "number", stop],
    ],
    found,
  );
}

function bookingForm(refresh) {
  async function book({ gpu, start, hours, name }, key) {
    const for_s = Math.round(hours * 3600);
    const request = { key, gpu: gpu.split(","), start, for_s, name: name || null };
    const quote = await post("/bookings/quote", request);
    const terms = `${devices(quote)} from ${moment(quote.start)}, for ${duration(for_s)}. ${quote.currency} ${money(quote.charge)} is paid at once. If it is stopped, the time that is left is refunded.`;
    if (!(await dialog("Book these devices?", h("p", terms), "Book and pay"))) return;
    await post("/bookings", { ...request, max_hourly_cents: quote.hourly_cents });
    refresh();
  }
  const input = (name, more) => h("input", { name, required: true, autocomplete: "off", ...more });
  return h(
    "div.inline",
    form(
      "Book",
      book,
      field("GPU", input("gpu", { placeholder: "h100:8" })),
      field("Start", input("start", { placeholder: "22:00, or 2027-03-01 22:00" })),
      field("Hours", input("hours", { type: "number", min: 0.01, step: "any", value: 1 })),
      field("Name", input("name", { required: false, placeholder: "optional", maxlength: 255 })),
    ),
  );
}
