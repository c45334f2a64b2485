// Numbers, times and devices in words. Times are in the fleet's zone, as bookings and bills are.

import { session } from "./session.js";

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** To the cent, but a charge under one keeps its digits. */
export function money(amount) {
  if (amount === null) return "";
  const value = Number(amount);
  const digits = value && Math.abs(value) < 0.01 ? 4 : 2;
  return value.toLocaleString("en", {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  });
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

/** What a job or a booking has, or asks for. */
export function devices({ gpu, count: number, share, slice }) {
  if (slice) return `${gpu} ${slice.shape}`;
  if (share && !gpu.endsWith("-fraction")) return `${gpu} × ${share}`;
  return number > 1 ? `${gpu} × ${count(number)}` : gpu;
}

export const hosts = (names) =>
  names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${count(names.length - 3)} more` : "");
