// Which charts a node has, and the range that they cover.

import { ask, poll } from "./backend.js";
import { Chart } from "./chart.js";
import { h, onChoice, patch } from "./dom.js";
import * as format from "./format.js";
import { known, remember } from "./route.js";
import { badge, isMadeUp, notice, segments } from "./widgets.js";

const RANGES = {
  "15m": { label: "15 min", seconds: 900 },
  "1h": { label: "1 h", seconds: 3600 },
  "6h": { label: "6 h", seconds: 6 * 3600 },
  "24h": { label: "24 h", seconds: 86400 },
  "7d": { label: "7 d", seconds: 7 * 86400 },
  "30d": { label: "30 d", seconds: 30 * 86400 },
};
const DEFAULT_RANGE = "1h";
const STALLS = { cpu_pressure: "CPU", memory_pressure: "Memory", io_pressure: "I/O" };

export function history(name, query, signal) {
  let range = known(RANGES, query.get("range"), DEFAULT_RANGE);
  let [node, past, asking] = [null, null, new AbortController()];
  const [aside, problem, grid] = [h("p.aside"), h("div"), h(".charts")];
  const choices = h(".segments", { role: "group", "aria-label": "Range" });
  const element = h("section.card", h("header", h("h2", "History"), aside, choices), problem, grid);
  const charts = Array.from({ length: 8 }, () => new Chart(signal));
  grid.append(...charts.map((chart) => chart.element));

  function draw() {
    if (!node || !past) return;
    const offset = new Date().toLocaleTimeString("en", { timeZoneName: "short" }).split(" ").at(-1);
    patch(
      aside,
      isMadeUp(node.row) && badge(node.row.origin, "made-up"),
      past.step && ` means of ${format.duration(past.step)}, times in ${offset}`,
    );
    plans(past, node).forEach((plan, at) => charts[at].show(plan, past));
  }

  function follow() {
    asking.abort();
    asking = new AbortController();
    const [wanted, { seconds }] = [AbortSignal.any([signal, asking.signal]), RANGES[range]];
    patch(choices, segments("range", RANGES, range));
    grid.setAttribute("aria-busy", "true");
    poll(
      wanted,
      async () => {
        past = await ask("history", { name, seconds }, wanted);
        grid.setAttribute("aria-busy", "false");
        patch(problem);
        draw();
        return past.time.length ? Math.min(seconds / 180, 120) : 3;
      },
      (error) => {
        grid.setAttribute("aria-busy", "true");
        patch(problem, notice("warn", h("strong", "History cannot be read just now."), ` ${error.message}`));
      },
    );
  }

  onChoice(choices, "range", (chosen) => {
    range = chosen;
    remember({ range: range !== DEFAULT_RANGE && range });
    follow();
  });
  follow();

  return {
    element,
    show(latest) {
      const first = node === null;
      node = latest;
      if (first) draw();
    },
  };
}

/** Point by point. The result is null wherever any of the columns is, and a column may be missing altogether. */
function combine(formula, ...columns) {
  return columns[0]?.map((_, at) => {
    const values = columns.map((column) => column?.[at] ?? null);
    return values.includes(null) ? null : formula(...values);
  });
}

function plans(past, node) {
  const bySocket = (title, text, column, more) => ({ title, text, series: socketSeries(past, column), ...more });
  const share = (resource) => (reading) =>
    combine(format.share, reading[`${resource}_used`], reading[`${resource}_capacity`]);
  const { machine } = past;
  const stalls = Object.entries(STALLS).map(([signal, label]) => ({ label, values: machine[signal] }));
  stalls.push({ label: "Stolen", values: combine(format.share, machine.cpu_stolen, machine.cpu_capacity) });
  return [
    lending(
      "CPU",
      "cpu",
      past,
      combine((each) => each / 1000, past.offer_millicores),
      node.offer?.cpu_watermark,
      format.cpus,
    ),
    lending("Memory", "memory", past, past.offer_bytes, node.offer?.memory_watermark, format.bytes),
    bySocket("CPU by socket", format.percent, share("cpu"), { top: 1 }),
    bySocket(
      `Memory traffic${past.traffic_estimated ? ", estimated" : ""}`,
      format.traffic,
      (each) => each.memory_bytes_per_second,
    ),
    bySocket("IPC", format.decimal, (each) => each.ipc),
    bySocket("Memory by socket", format.percent, share("memory"), { top: 1 }),
    bySocket("L3 misses", format.rate, (each) => each.l3_misses_per_second),
    {
      title: "Time stalled",
      text: format.finePercent,
      least: 0.04,
      series: stalls.map((each, at) => ({ ...each, colour: `--series-${at + 2}` })),
    },
  ];
}

/** The machine stands in where no socket has the signal. */
function socketSeries({ sockets, machine }, column) {
  const series = sockets.map((each) => ({
    label: `Socket ${each.socket}`,
    values: column(each),
    colour: `--series-${each.socket % 8}`,
  }));
  return series.some((each) => each.values)
    ? series
    : [{ label: "Machine", values: column(machine), colour: "--series-0" }];
}

/** The offer is drawn on top of protected use, as together they are meant to stay under the watermark. */
function lending(title, resource, { machine }, offer, watermark, text) {
  const [used, capacity, borrowed] = ["used", "capacity", "borrowed"].map((part) => machine[`${resource}_${part}`]);
  const own = used?.map((value, at) => (value === null ? null : value - (borrowed?.[at] ?? 0)));
  const lends = borrowed?.some(Boolean);
  const largest = Math.max(0, ...(capacity ?? []));
  return {
    title: watermark ? `${title} against offer and watermark` : title,
    text,
    wide: true,
    top: largest || undefined,
    series: [
      { label: lends ? "Protected" : "Used", values: own, colour: "--used", area: true },
      lends && { label: "With borrowers", values: combine((total) => total, used, borrowed), colour: "--borrowed" },
      { label: "Offer", values: combine((a, b) => a + b, own, offer), shown: offer, colour: "--offer", onTopOf: 0 },
      watermark && {
        label: "Watermark",
        values: combine((each) => each * watermark, capacity),
        colour: "--watermark",
        dash: [5, 4],
      },
    ].filter(Boolean),
  };
}
