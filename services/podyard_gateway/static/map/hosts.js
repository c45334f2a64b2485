// Asking for the hosts that are in use or out of service.

import { get } from "../api.js";

/** Idle hosts are most of a large fleet, and its plan says all there is to say of them. */
export async function hostsOfNote() {
  const hosts = [];
  for (let offset = 0; offset !== null;) {
    const found = await get("/hosts", { idle: false, limit: 1000, offset });
    hosts.push(...found.hosts);
    offset = found.next;
  }
  return hosts;
}
