// A node's pods, who is harming whom, and what the controller did.

import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, empty, estimated, sentence, table } from "./widgets.js";

const OUTCOMES = { done: "good", "dry-run": "plain", refused: "warn", failed: "bad" };

const podName = (pod, uid) => h("span.name", pod?.name ? [h("span.dim", `${pod.namespace}/`), pod.name] : uid);

export function neighboursCard({ findings, pods = [] }) {
  if (!findings.length) return null;
  const named = (uid) =>
    podName(
      pods.find((pod) => pod.reading.uid === uid),
      uid,
    );
  const party = (role, uid, evidence) => h(".party", h(".badges", role, named(uid)), h("p", `${sentence(evidence)}.`));
  return card(
    "Noisy neighbours",
    null,
    h(
      "ul.findings",
      findings.map(({ uid, evidence, estimated_slowdown: slowdown, suspects }) =>
        h(
          "li",
          party(badge("victim", "bad"), uid, `an estimated ${slowdown.toFixed(1)}× slower: ${evidence}`),
          h(
            ".suspects",
            suspects.length
              ? suspects.map((each) => party(badge("suspect", "warn"), each.uid, each.evidence))
              : h("p", "No neighbour stands out as the cause."),
          ),
        ),
      ),
    ),
  );
}

export function podsCard({ pods, pods_unknown: unknown, findings }) {
  if (unknown) return card("Pods", null, empty(`Its pods are not known: ${unknown}.`));
  if (!pods.length) return card("Pods", null, empty("No pod runs here."));
  const victims = new Set(findings.map((finding) => finding.uid));
  const suspects = new Set(findings.flatMap((finding) => finding.suspects.map((suspect) => suspect.uid)));
  const rows = pods
    .toSorted((a, b) => (b.reading.cpu_used ?? -1) - (a.reading.cpu_used ?? -1))
    .map((pod) => {
      const { uid, memory_bytes_per_second: traffic, ...reading } = pod.reading;
      return [
        h(
          ".badges",
          podName(pod, uid),
          victims.has(uid) && badge("victim", "bad"),
          suspects.has(uid) && badge("suspect", "warn"),
          pod.borrower && badge("borrower", "good", "Runs on what is lent, and may be evicted"),
        ),
        format.cpus(reading.cpu_used),
        format.bytes(reading.memory_used),
        traffic === null ? null : [estimated(reading.memory_traffic_source), format.traffic(traffic)],
        format.decimal(reading.ipc),
        format.percent(reading.cpu_pressure),
        format.percent(reading.cpu_throttled),
        pod.slowdown && `${format.decimal(pod.slowdown)}×`,
      ];
    });
  const headers = ["Pod", ">CPU", ">Memory", ">Memory traffic", ">IPC", ">CPU stall", ">Throttled", ">Est. slowdown"];
  return card("Pods", `${format.count(pods.length, "pod")}, busiest first`, table("Pods", headers, rows));
}

/** `actions` is null until they have been read, and an Error if they cannot be. */
export function actionsCard({ controller }, actions) {
  const modes =
    controller &&
    Object.entries(controller)
      .map(([action, mode]) => `${action} ${mode}`)
      .join(" · ");
  return card("What the controller did", modes, actionsTable(controller, actions));
}

function actionsTable(controller, actions) {
  if (actions === null) return empty("Loading…");
  if (actions instanceof Error) return empty(`The record cannot be read: ${actions.message}.`);
  if (!actions.length)
    return empty(
      controller ? "Nothing on this node." : "Nothing. No cluster is watched, so the controller is not running.",
    );
  return table(
    "Actions",
    ["When", "Action", "Target", "Outcome", "Reason"],
    actions.map((each) => [
      h("time", format.moment(each.time)),
      each.action,
      h("span.name", each.target),
      badge(
        each.dry_run && each.outcome !== "dry-run" ? `${each.outcome}, dry-run` : each.outcome,
        OUTCOMES[each.outcome],
      ),
      h("span.prose", each.reason),
    ]),
  );
}
