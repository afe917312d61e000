// How a node's score and offer came about.

import { h } from "./dom.js";
import * as format from "./format.js";
import { absent, badge, card, empty, meter, orAbsent, scoreHeat, sentence, table } from "./widgets.js";

const CAPACITIES = {
  stated: "as stated",
  sustained: "the most that a machine of its kind has sustained",
  assumed: "assumed from its CPU count",
};
const SHARES = ["protected_share", "slow_peak", "fast_peak", "hourly_rise"];

const step = (name, detail, ...figures) => h("li", h("div", h("h3", name), h("p", detail)), figures);

export function scoreCard({ explanation }) {
  const { score, profile, summary, parts, refusal, bandwidth, just_placed: placed, notes } = explanation;
  const weights = parts.reduce((sum, part) => sum + (part.score === null ? 0 : part.weight), 0);
  const remarks = [
    refusal && `Refused by a filter: ${refusal}`,
    bandwidth && `The memory bus carries ${format.traffic(bandwidth[0])}, ${CAPACITIES[bandwidth[1]]}`,
    placed.length > 0 && `Counted, though not yet sampled: ${placed.map((each) => each.pod).join(", ")}`,
    ...notes.map(sentence),
  ];
  return card(
    "How the score came about", `profile ${profile}`,
    h("ol.steps", parts.map((part) => scorer(part, weights))),
    h("p.result", h("span", sentence(summary)), h("b", format.score(score.score))),
    h("p.remarks", remarks.filter(Boolean).map((text) => `${text}. `)),
  );
}

function scorer({ scorer: name, weight, score, detail, stand_in: standIn }, weights) {
  const label = [name, score !== null && h("small", `weight ${weight} of ${weights}`), standIn && badge("stand-in", "plain")];
  if (score === null) return step(label, detail, h("b", absent("skipped")));
  const heat = scoreHeat(score);
  return step(label, detail, meter(score / 100, { heat: heat > 3 ? heat : "calm" }), h("b", standIn && "≈", format.score(score)));
}

export function offerCard({ offer, row }) {
  const amounts = (each) => [h("b.wide", format.millicores(each.cpu_millicores)), h("b.wide", format.bytes(each.memory_bytes))];
  if (row.state === "unknown") return card("How the offer came about", null, empty("No agent has reported, so nothing is offered."));
  const { inputs } = offer;
  const terms = [
    `Use may reach ${format.percent(offer.cpu_watermark)} of CPU and ${format.percent(offer.memory_watermark)} of memory.`,
    inputs.history_seconds !== undefined && ` It rests on ${format.duration(inputs.history_seconds)} of history.`,
  ];
  return card(
    "How the offer came about", `policy ${offer.policy}`,
    h("ol.steps", offer.steps.map((each) => step(each.name, each.detail, amounts(each)))),
    h("p.result", h("span", "On offer for the next hour"), amounts(offer.steps.at(-1))),
    h("p.remarks", terms),
    inputs.history_seconds !== undefined && h("details", h("summary", "The policy's inputs"), inputsTable(inputs)),
  );
}

function inputsTable(inputs) {
  const names = Object.keys(inputs).filter((key) => key.startsWith("cpu_")).map((key) => key.slice("cpu_".length));
  const text = (name, amount) => (["capacity", "used", "borrowed"].includes(name) ? amount : SHARES.includes(name) ? format.finePercent : format.decimal);
  return table("The policy's inputs", ["Input", ">CPU", ">Memory"], names.map((name) => [
    sentence(format.words(name)),
    text(name, format.cpus)(inputs[`cpu_${name}`]),
    orAbsent(text(name, format.bytes)(inputs[`memory_${name}`])),
  ]));
}
