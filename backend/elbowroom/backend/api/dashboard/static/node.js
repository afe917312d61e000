// The node page: its present, its history, the reasons for its score and offer, its pods, and what was done to it.

import { ask, poll } from "./backend.js";
import { h, patch } from "./dom.js";
import * as format from "./format.js";
import { history } from "./history.js";
import { actionsCard, neighboursCard, podsCard } from "./pods.js";
import { offerCard, scoreCard } from "./reasons.js";
import { fleetLink, nodeLink } from "./route.js";
import { topologyCard } from "./topology.js";
import {
  badges,
  busCaption,
  cpuShare,
  empty,
  estimated,
  isFresh,
  isMadeUp,
  memoryShare,
  meter,
  notice,
  scoreCaveat,
  scoreHeat,
  sentence,
  stat,
} from "./widgets.js";

const REFRESH_SECONDS = 2;
const ACTIONS_SECONDS = 5;

export function nodePage(root, query, signal, status) {
  const name = query.get("name") ?? "";
  document.title = `${name} · elbowroom`;
  let node = null;
  let actions = null;
  const charts = history(name, query, signal);
  const top = h(".stack", empty("Loading…"));
  const [reasons, rest] = [h(".pair"), h(".stack")];
  const details = h(".stack", { hidden: true }, charts.element, reasons, rest);
  root.append(h("a.back", { href: fleetLink() }, "← Fleet"), h(".stack", top, details));

  const drawRest = () => node && patch(rest, podsCard(node), topologyCard(node), actionsCard(node, actions));

  poll(
    signal,
    async () => {
      node = await ask("node", { name }, signal);
      document.title = `${node.row.name} · elbowroom`;
      details.hidden = false;
      patch(top, heading(node), h(".stack", notices(node)), figures(node), neighboursCard(node));
      patch(reasons, node.explanation && scoreCard(node), node.offer && offerCard(node));
      drawRest();
      charts.show(node);
      status.heard();
      return REFRESH_SECONDS;
    },
    (error) => {
      if (error.status !== 404) return status.failed(error);
      details.hidden = true;
      patch(
        top,
        h(
          "section.card.welcome",
          h("h1", "No such node"),
          h("p", "Nothing reports as ", h("code", name), ". It may have left the fleet."),
        ),
      );
      return status.heard();
    },
  );

  poll(
    signal,
    async () => {
      actions = await ask("actions", { name }, signal);
      drawRest();
      return ACTIONS_SECONDS;
    },
    (error) => {
      actions = error;
      drawRest();
    },
  );
}

function heading({ row, source }) {
  const seen = row.age === undefined ? null : `last sample ${format.duration(row.age)} ago`;
  return h(
    "header.title",
    h(".badges", h("h1", row.name), badges(row)),
    h("p", [source?.topology.cpu_model, seen].filter(Boolean).join(" · ")),
  );
}

function notices({ row, warnings, host }) {
  const stale = "Its score is the fleet's median and it offers nothing. Check its agent.";
  return [
    isMadeUp(row) &&
      notice("made-up", h("strong", `${row.origin} data.`), " This node comes from a trace, not from a live machine."),
    row.state === "stale" &&
      notice("warn", h("strong", `No sample for ${format.duration(row.age)}.`), " ", row.score !== undefined && stale),
    warnings.map((text) => notice("warn", `${sentence(text)}.`)),
    host &&
      notice(
        "plain",
        "Its memory traffic and IPC are measured on its host, ",
        h("a", { href: nodeLink(host.uuid) }, host.name),
        ".",
      ),
  ];
}

function figures({ row }) {
  const lacking = isFresh(row) ? "not measured" : "no fresh sample";
  const [cpu, memory] = [cpuShare(row), memoryShare(row)];
  const scored = row.score !== undefined;
  const caveat = scored && scoreCaveat(row);
  const spare = format.share(row.offer_millicores, 1000 * row.cpu_capacity);
  return h(
    "dl.stats",
    stat(
      "Score",
      scored ? `${caveat ? "≈" : ""}${format.score(row.score)} /100` : null,
      scored ? caveat || "higher has more room" : "not scored",
      scored &&
        isFresh(row) &&
        meter(row.score / 100, { heat: scoreHeat(row.score) > 3 ? scoreHeat(row.score) : "calm" }),
    ),
    stat(
      "CPU in use",
      format.percent(cpu),
      cpu === null ? lacking : `${format.amount(row.cpu_used)} of ${format.whole(row.cpu_capacity)} CPUs`,
      meter(cpu),
    ),
    stat(
      "Memory in use",
      format.percent(memory),
      memory === null ? lacking : `${format.bytes(row.memory_used)} of ${format.bytes(row.memory_capacity)}`,
      meter(memory),
    ),
    stat(
      "Memory traffic",
      format.traffic(row.traffic),
      row.traffic === undefined ? lacking : busCaption(row),
      meter(row.bus_share),
      estimated(row.traffic_source),
    ),
    stat("IPC", format.decimal(row.ipc), row.ipc === undefined ? lacking : "instructions a cycle"),
    stat(
      "On offer",
      format.millicores(row.offer_millicores),
      row.offer_bytes === undefined ? "no offer" : `and ${format.bytes(row.offer_bytes)} of memory`,
      spare !== null && meter(0, { spare }),
    ),
  );
}
