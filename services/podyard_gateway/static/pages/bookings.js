// Bookings, and a form that makes one.

import { get, post } from "../api.js";
import { bookingForm } from "../booking_form.js";
import { actionButton } from "../dialog.js";
import { h, patch } from "../dom.js";
import { duration, fullMoment, hosts, money, secondsBetween } from "../format.js";
import { hardware } from "../hardware.js";
import { keepFresh } from "../live.js";
import { badge, barred, card, empty, link, pager, prose, receipt, table } from "../parts.js";
import { session } from "../session.js";

const isOpen = ({ state }) => ["booked", "active"].includes(state);

export function bookings(page) {
  const list = h("div.stacked");
  const refresh = keepFresh(page, async () => {
    const found = await get("/bookings", { before: page.query.before, limit: 50 });
    patch(
      list,
      found.bookings.length ? rows(found.bookings, report) : none(),
      pager("/bookings", page.query, found.next),
    );
  });
  const { element: news, report } = receipt(refresh);

  const head = h(
    "div.head",
    h("h1", "Bookings"),
    h("span.faint", `Times are in ${session.me.timezone}.`),
  );
  const form = !barred("book") && card("Book devices", bookingForm(report));
  return [head, h("div.stack", form, news, list)];
}

function none() {
  const how = !session.org
    ? "To make one, pick an org at the top of the page."
    : session.mayChange
      ? "Make one here, or with `podyard book`."
      : "A member or an admin can make one.";
  return empty("No bookings yet", prose(`A booking sets devices aside for a window of time. ${how}`));
}

const rows = (found, report) =>
  table(
    [
      [
        "Booking",
        "mono",
        ({ id }) => h("a.row", { href: link("/jobs", { q: id }), title: "Its jobs" }, id),
      ],
      !session.org && ["Org", "", (each) => each.org],
      ["User", "", (each) => each.user],
      ["Name", "name", (each) => each.name && h("bdi", each.name)],
      ["State", "", (each) => badge(each.state)],
      ["Devices", "", hardware],
      ["From", "", (each) => fullMoment(each.start)],
      ["For", "number", (each) => duration(secondsBetween(each.start, each.end))],
      ["Charge", "number", (each) => `${each.currency} ${money(each.charge)}`],
      ["Hosts", "words", note],
      ["", "number", (each) => isOpen(each) && session.mayStop(each) && stopButton(each, report)],
    ],
    found,
  );

/** While it is open, it has a reason only if something is wrong. */
function note(booking) {
  if (booking.reason && isOpen(booking))
    return h("a.warn", { href: link("/fleet/out-of-service") }, booking.reason);
  return booking.reason ?? hosts(booking.hosts);
}

function effectOfStopping({ state, org, start, charge, currency }) {
  const paid = `${currency} ${money(charge)}`;
  // The dialog may stay open past the start, so it says until when its promise holds.
  if (state === "booked")
    return (
      `All of the ${paid} is refunded to ${org}, if you confirm before it begins ` +
      `on ${fullMoment(start)}. Any jobs that wait for it end.`
    );
  return (
    `Its jobs end. ${org} pays for the time that it is served between its start, ` +
    `${fullMoment(start)}, and the moment that you confirm. The rest of the ${paid} is refunded.`
  );
}

function stopButton(booking, report) {
  const { id, org, charge, currency } = booking;
  async function stop() {
    const stopped = await post(`/bookings/${id}/stop`, {}, { org });
    const [cost, refund] = [money(stopped.charge), money(charge - stopped.charge)];
    report(
      `${id} has ${stopped.state}. It cost ${currency} ${cost}, ` +
        `and ${currency} ${refund} was refunded to ${org}.`,
    );
  }
  return actionButton("Stop", stop, { confirm: [`Stop ${id}?`, effectOfStopping(booking)] });
}
