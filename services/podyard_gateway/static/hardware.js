// Saying whether hardware is real or simulated, wherever it is named.

import { h } from "./dom.js";
import { count, devices } from "./format.js";

/** Nothing for a job that has yet to be given any. */
export const nature = (physical) =>
  typeof physical === "boolean" &&
  (physical ? h("span.nature.real", "real") : h("span.nature.simulated", "simulated"));

/** What a job or a booking has. */
export const hardware = (holder) => [devices(holder), " ", nature(holder.physical)];

/** A pool may have devices of both kinds. */
export function natureOfPool({ physical, total }) {
  if (physical === 0 || physical === total) return nature(physical > 0);
  return [
    h("span.nature.real", `${count(physical)} real`),
    " ",
    h("span.nature.simulated", `${count(total - physical)} simulated`),
  ];
}
