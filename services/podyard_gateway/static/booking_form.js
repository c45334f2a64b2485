// A form that books devices, once their price has been shown and agreed.

import { post } from "./api.js";
import { dialog } from "./dialog.js";
import { h } from "./dom.js";
import {
  devices,
  duration,
  fullMoment,
  money,
  secondsBetween,
  typedGpus,
  typedSeconds,
} from "./format.js";
import { hardware } from "./hardware.js";
import { facts, field, form } from "./parts.js";
import { session } from "./session.js";

const REPEAT = "If your last try went through, this finds that booking, and pays nothing more.";

/** `report` is given a sentence on each booking that is made. */
export function bookingForm(report) {
  /** A payment whose reply was lost. Sent again as it was, with its key, it is made only once. */
  let unanswered = null;

  async function book(values, key) {
    const isRepeat = unanswered?.key === key;
    const request = isRepeat ? unanswered : requestOf(values, key);
    const quote = await post("/bookings/quote", request);
    session.me.timezone = quote.timezone; // The fleet's may have changed since the page loaded.
    const body = [terms(quote), isRepeat && h("p", REPEAT)];
    if (!(await dialog("Book these devices?", body, "Book and pay"))) return;
    const agreed = heldTo(quote, request);
    const booking = await post("/bookings", agreed, { org: quote.org }).catch((error) => {
      unanswered = error.passes ? agreed : null;
      throw error;
    });
    element.reset();
    report(
      `Booked ${devices(booking)} from ${fullMoment(booking.start)}, as ${booking.id}. ` +
        `${booking.org} has paid ${booking.currency} ${money(booking.charge)}.`,
    );
  }

  const input = (name, more) =>
    h("input", { name, required: true, autocomplete: "off", maxlength: 255, ...more });
  const element = form(
    "Get a price",
    book,
    field("GPU", input("gpu", { placeholder: "h100:8" })),
    field("Start", input("start", { placeholder: "22:00, or 2027-03-01 22:00" })),
    field("Hours", input("hours", { type: "number", step: "any", value: 1 })),
    field("Name", input("name", { required: false, placeholder: "optional" })),
  );
  return h("div.inline", element);
}

const requestOf = ({ gpu, start, hours, name }, key) => ({
  key,
  gpu: typedGpus(gpu),
  start,
  for_s: typedSeconds(hours, "hours", "A booking's length"),
  name: name || null,
});

/** The request for just what was shown. By the time it is agreed, "8:00" may mean the next day. */
const heldTo = (quote, request) => ({
  ...request,
  start: /^\s*now\s*$/i.test(request.start) ? request.start : quote.start,
  zone: quote.zone,
  max_hourly_cents: quote.hourly_cents,
});

const terms = (quote) => [
  facts({
    Devices: [hardware(quote), ` in ${quote.zone}`],
    From: fullMoment(quote.start),
    Until: `${fullMoment(quote.end)} (${duration(secondsBetween(quote.start, quote.end))})`,
    "Time zone": quote.timezone,
    "Paid by": quote.org,
    Price: h("b", `${quote.currency} ${money(quote.charge)}`),
  }),
  h("p.faint", "It is paid at once. If it is stopped, the time that is left is refunded."),
];
