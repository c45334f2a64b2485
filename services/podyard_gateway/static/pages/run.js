// A form that runs a sample job, beside the prices.

import { get, post } from "../api.js";
import { h, patch } from "../dom.js";
import { count, money, typedGpus, typedSeconds } from "../format.js";
import { natureOfPool } from "../hardware.js";
import { keepFresh } from "../live.js";
import { barred, card, field, form, link, options, table } from "../parts.js";

const SCRIPT = `nvidia-smi -L
for step in 1 2 3 4 5; do
  echo "step $step of 5"
  sleep 1
done
date > "$PODYARD_OUTPUT/finished.txt"`;

const seeded = (seed, ...shape) => ({ shape, seed });

const SAMPLES = {
  command: ["A shell script, in a sandbox", ({ script }) => ({ argv: ["sh", "-c", script] })],
  matmul: [
    "Multiply two 1024 × 1024 matrices",
    () => ({ a: seeded(1, 1024, 1024), b: seeded(2, 1024, 1024) }),
  ],
  conv2d: [
    "Convolve 8 images with 64 filters",
    () => ({ x: seeded(1, 8, 56, 56, 64), w: seeded(2, 3, 3, 64, 64), padding: 1 }),
  ],
  sleep: ["Hold the devices for two minutes", () => ({ seconds: 120 })],
};

export function run(page) {
  const refused = barred("run a job");
  if (refused) return [refused];

  const gpu = h("input", { name: "gpu", required: true, autocomplete: "off", spellcheck: "false" });
  const script = field(
    "Script",
    h("textarea", { name: "script", rows: 7, spellcheck: "false" }, SCRIPT),
  );
  const titles = Object.fromEntries(
    Object.entries(SAMPLES).map(([kind, [title]]) => [kind, title]),
  );
  const onchange = ({ target }) => (script.hidden = target.value !== "command");
  const fields = [
    field("Sample", h("select", { name: "kind", onchange }, options(titles))),
    script,
    field(
      "GPU",
      gpu,
      "Such as l4, h100:8, l4:0.25 or v5p-128. Commas give an order of preference.",
    ),
    h(
      "div.fields",
      field("Name", h("input", { name: "name", maxlength: 255, placeholder: "optional" })),
      field(
        "Limit, min",
        h("input", { name: "minutes", type: "number", min: 1, value: 5, required: true }),
      ),
    ),
  ];

  const prices = h("div");
  keepFresh(page, async () => {
    const { pools } = await get("/pools");
    if (!prices.firstChild)
      gpu.value ||= (pools.find((pool) => pool.gpu === "l4") ?? pools[0])?.gpu ?? "";
    patch(prices, card("Prices", table(columns(pools[0]?.currency ?? ""), pools)));
  });
  return [
    h("div.head", h("h1", "Run a job")),
    h("div.halves.uneven", h("section.card", form("Run", submit, fields)), prices),
  ];
}

async function submit(values, key) {
  const job = await post("/jobs", {
    key,
    task: { kind: values.kind, ...SAMPLES[values.kind][1](values) },
    gpu: typedGpus(values.gpu),
    name: values.name || null,
    limit_s: typedSeconds(values.minutes, "minutes", "The limit"),
  });
  location.hash = link(`/jobs/${job.id}`);
}

const columns = (currency) => [
  ["GPU", "mono", (pool) => pool.gpu],
  ["Hardware", "devices", natureOfPool],
  ["Free", "number", (pool) => [count(pool.free), h("span.faint", ` / ${count(pool.total)}`)]],
  ["Singly", "number minor", (pool) => count(pool.free_singly)],
  [`${currency} an hour`, "number", (pool) => money(pool.hourly)],
  ["Billed by", "minor", (pool) => pool.billed_by],
  [
    "Zones",
    "note minor",
    (pool) => h("span", { title: pool.zones.join(", ") }, pool.zones.join(", ")),
  ],
];
