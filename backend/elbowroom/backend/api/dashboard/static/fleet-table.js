// The fleet as a table that sorts, a page at a time.

import { h, onChoice, patch } from "./dom.js";
import * as format from "./format.js";
import { known, nodeLink, remember, rowKey } from "./route.js";
import {
  absent,
  badges,
  busCaption,
  cpuShare,
  estimated,
  isFresh,
  memoryShare,
  meter,
  orAbsent,
  scoreCaveat,
  scoreHeat,
} from "./widgets.js";

const PAGE = 50;
const lacking = (row) => absent(isFresh(row) ? "not measured" : "no fresh sample");
const gauge = (text, bar, title) => h("span.gauge", { title }, h("span", text), bar);
const shareColumn = (label, share, detail) => ({
  label,
  value: share,
  cell: (row) =>
    share(row) === null ? gauge(lacking(row)) : gauge(format.percent(share(row)), meter(share(row)), detail(row)),
});

// A first click puts the highest on top, unless `rising`.
const COLUMNS = {
  name: {
    label: "Node",
    rising: true,
    value: () => 0, // rows come in this order
    cell: (row) => h("span.badges", h("a.name", { href: nodeLink(rowKey(row)) }, row.name), badges(row)),
  },
  score: { label: "Score", rising: true, value: (row) => (isFresh(row) ? row.score : null), cell: scoreCell },
  cpu: shareColumn(
    "CPU",
    cpuShare,
    (row) => `${format.amount(row.cpu_used)} of ${format.whole(row.cpu_capacity)} CPUs`,
  ),
  memory: shareColumn(
    "Memory",
    memoryShare,
    (row) => `${format.bytes(row.memory_used)} of ${format.bytes(row.memory_capacity)}`,
  ),
  traffic: {
    label: "Memory traffic",
    value: (row) => row.traffic,
    cell: (row) =>
      row.traffic === undefined
        ? gauge(lacking(row))
        : gauge([estimated(row.traffic_source), format.traffic(row.traffic)], meter(row.bus_share), busCaption(row)),
  },
  ipc: { label: "IPC", number: true, value: (row) => row.ipc, cell: (row) => format.decimal(row.ipc) ?? lacking(row) },
  "cpu-offer": {
    label: "CPU offer",
    number: true,
    value: (row) => row.offer_millicores,
    cell: (row) => offerCell(row.offer_millicores, format.millicores),
  },
  "memory-offer": {
    label: "Memory offer",
    number: true,
    value: (row) => row.offer_bytes,
    cell: (row) => offerCell(row.offer_bytes, format.bytes),
  },
  age: {
    label: "Last sample",
    number: true,
    value: (row) => row.age ?? Number.MAX_VALUE,
    cell: (row) =>
      h(
        "span",
        { class: isFresh(row) ? "dim" : "late" },
        row.age === undefined ? "never" : `${format.duration(row.age)} ago`,
      ),
  },
};

const offerCell = (amount, text) => h("span", { class: amount === 0 && "dim" }, orAbsent(text(amount), "no offer"));

function scoreCell(row) {
  if (row.score === undefined) return absent("not scored");
  const caveat = scoreCaveat(row);
  return h(
    "span.score",
    {
      "data-heat": isFresh(row) ? scoreHeat(row.score) : "stale",
      title: caveat && `This score ${isFresh(row) ? "" : "is "}${caveat}`,
    },
    caveat && "≈",
    format.score(row.score),
  );
}

export function fleetTable(query) {
  let rows = [];
  let column = known(COLUMNS, query.get("sort"), "score");
  let reversed = query.has("reverse");
  let page = 0;
  let order = new Map();
  const [head, body, foot] = [h("tr"), h("tbody"), h("footer")];
  const element = h(
    "section.card.fleet",
    h(".scroll", h("table", { "aria-label": "Nodes" }, h("thead", head), body)),
    foot,
  );
  const rising = () => Boolean(COLUMNS[column].rising) !== reversed;

  /** What was not measured goes last either way: it is not the lowest. */
  function sorted() {
    const sign = rising() ? 1 : -1;
    if (column === "name") return reversed ? rows.toReversed() : rows;
    const keyed = rows.map((row) => [COLUMNS[column].value(row) ?? null, row]);
    return keyed.sort(([a], [b]) => (a === null) - (b === null) || sign * (a - b)).map(([, row]) => row);
  }

  function draw(keepOrder) {
    const place = (row) => order.get(rowKey(row)) ?? order.size;
    const all = keepOrder ? rows.toSorted((a, b) => place(a) - place(b)) : sorted();
    order = new Map(all.map((row, at) => [rowKey(row), at]));
    const pages = Math.ceil(all.length / PAGE);
    page = Math.max(0, Math.min(page, pages - 1));
    const shown = all.slice(page * PAGE, (page + 1) * PAGE);
    const turn = (step, text) =>
      h(
        "button",
        { type: "button", "data-turn": step, "aria-disabled": `${page + step < 0 || page + step >= pages}` },
        text,
      );
    element.hidden = !all.length;
    patch(
      head,
      Object.keys(COLUMNS).map((key) => header(key, key === column && (rising() ? "ascending" : "descending"))),
    );
    patch(body, shown.map(line));
    patch(
      foot,
      h("span", "≈ rests on a stand-in · est. estimated · – not measured"),
      pages > 1 &&
        h(
          "nav",
          { "aria-label": "Pages" },
          h(
            "span",
            `${format.whole(page * PAGE + 1)}–${format.whole(page * PAGE + shown.length)} of ${format.whole(all.length)}`,
          ),
          turn(-1, "Previous"),
          turn(1, "Next"),
        ),
    );
  }

  onChoice(head, "sort", (key) => {
    [column, reversed, page] = [key, key === column && !reversed, 0];
    remember({ sort: column !== "score" && column, reverse: reversed && "1" });
    draw(false);
  });
  onChoice(foot, "turn", (step) => {
    page += Number(step);
    draw(false);
  });

  return {
    element,
    /** Rows hold their places under the pointer and the keyboard, so that a click opens the node that was aimed at. */
    show(shown, byReader) {
      rows = shown;
      page = byReader ? 0 : page;
      draw(!byReader && body.matches(":hover, :focus-within"));
    },
  };
}

function header(key, direction) {
  const { label, number } = COLUMNS[key];
  return h(
    "th",
    { scope: "col", class: number && "number", "aria-sort": direction },
    h("button", { type: "button", "data-sort": key }, label),
  );
}

function line(row) {
  return h(
    "tr",
    { "data-state": row.state },
    Object.entries(COLUMNS).map(([key, { label, number, cell }]) =>
      h(
        key === "name" ? "th" : "td",
        { scope: key === "name" && "row", class: number && "number", "data-column": key, "data-label": label },
        cell(row),
      ),
    ),
  );
}
