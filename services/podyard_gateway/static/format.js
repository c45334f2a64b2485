// Numbers, times and devices in words. Times are in the fleet's zone, as bookings and bills are.

import { session } from "./session.js";

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const money = (amount) => (amount === null ? "" : decimal(Number(amount)));

/** To two places, but a value under 0.01 keeps all the digits that the yard gives. */
export function decimal(value) {
  return value.toLocaleString("en", {
    minimumFractionDigits: 2,
    maximumFractionDigits: Math.abs(value) < 0.01 ? 6 : 2,
    signDisplay: "negative",
  });
}

const YEAR_S = 366 * 86400;
const UNITS_S = { minutes: 60, hours: 3600 };

/** A length that was typed in minutes or hours, as whole seconds. `what` begins the refusal. */
export function typedSeconds(typed, unit, what) {
  const seconds = Math.round(typed * UNITS_S[unit]);
  if (seconds >= 1 && seconds <= YEAR_S) return seconds;
  const most = `${count(YEAR_S / UNITS_S[unit])} ${unit}`;
  throw new Error(`${what} must be between a second and a year, which is ${most}.`);
}

const MOST_GPUS = 16;

/** Kinds of device in order of preference, typed with commas between them. */
export function typedGpus(typed) {
  const gpus = typed.split(",").map((gpu) => gpu.trim()).filter(Boolean);
  if (gpus.length && gpus.length <= MOST_GPUS) return gpus;
  throw new Error(`Name between 1 and ${MOST_GPUS} kinds of device, such as l4 or h100:8.`);
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (seconds > 0 && seconds < 0.9995) return `${Math.ceil(seconds * 1000)}ms`;
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "m"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([number]) => number);
  if (first < 0) return "0s";
  const shown = parts.slice(first, first + 2).filter(([number]) => number);
  return shown.map((part) => part.join("")).join(" ");
}

export const secondsBetween = (start, end) =>
  ((end ? Date.parse(end) : Date.now()) - Date.parse(start)) / 1000;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${unit}`;
}

const formats = new Map();

function parts(time) {
  const timeZone = session.me.timezone;
  if (!formats.has(timeZone)) {
    const fields = { dateStyle: "short", timeStyle: "medium", hourCycle: "h23", timeZone };
    formats.set(timeZone, new Intl.DateTimeFormat("sv", fields)); // Swedish writes ISO dates.
  }
  return formats.get(timeZone).format(new Date(time)).split(" ");
}

export const day = (time) => parts(time)[0];

export const clock = (time, seconds = false) => parts(time)[1].slice(0, seconds ? 8 : 5);

/** The time of day, after its date unless that is today's. */
export const moment = (time, seconds = false) =>
  (day(time) === day(Date.now()) ? "" : `${day(time)} `) + clock(time, seconds);

/** The month, as in "2027-03", that is so many `months` later. */
export const monthAfter = (month, months) =>
  new Date(Date.UTC(month.slice(0, 4), month.slice(5) - 1 + months)).toISOString().slice(0, 7);

export const monthName = (month, how = { month: "long", year: "numeric" }) =>
  new Date(`${month}-01`).toLocaleDateString("en", { ...how, timeZone: "UTC" });

/** As in "Mon 2027-03-01 22:00", for when a wrong day would cost money. */
export function fullMoment(time) {
  const how = { weekday: "short", timeZone: session.me.timezone };
  return `${new Date(time).toLocaleDateString("en", how)} ${day(time)} ${clock(time)}`;
}

/** What a job or a booking has, or asks for. */
export function devices({ gpu, count: number, share, slice }) {
  if (slice) return `${gpu} ${slice.shape}`;
  if (share && !gpu.endsWith("-fraction")) return `${gpu} × ${share}`;
  return number > 1 ? `${gpu} × ${count(number)}` : gpu;
}

export const hosts = (names) =>
  names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${count(names.length - 3)} more` : "");

/** A command's words, quoted as a shell would take them. */
export const commandLine = (words) =>
  words
    .map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
