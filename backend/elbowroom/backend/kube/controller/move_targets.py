"""The nodes that would be clearly better for a pod that harms or is harmed, and what moving it there should gain."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from elbowroom.backend.fleet.blame import Finding
from elbowroom.backend.fleet.cluster import Cluster, ClusterNode, ClusterPod
from elbowroom.backend.fleet.placements import load_of
from elbowroom.backend.kube.controller.replacement import Replacement, StaysError
from elbowroom.backend.loops import paced
from elbowroom.backend.scoring.filters import CEILINGS
from elbowroom.backend.scoring.inputs import Inputs
from elbowroom.backend.scoring.pipeline import Pipeline, weighted_scores
from elbowroom.backend.scoring.scorers import interference

_LEAST_GAIN = 0.1
_LEAST_SHARE = 0.5  # of the neighbours' use, for a suspect that nothing else speaks against
_MOST_USE = 0.8  # of a target's CPU, memory and memory bandwidth, with the pod on it


class Target(NamedTuple):
    name: str
    expected_slowdown: float  # the victim's
    gain: float


def targets(pipeline: Pipeline, pod: ClusterPod, victim: ClusterPod, finding: Finding) -> Iterator[Target]:
    """Best first, by requests and load alone. Raises StaysError."""
    ranking = pipeline.rank(None, pod)
    there, here = ranking.inputs, pipeline.rank([pod.node or ""], pod).inputs
    here = here.with_one_less(load_of(pod, here.demand))
    harm, ended = math.log(finding.estimated_slowdown), _harm_ended(here, pod, victim, finding)
    suffered, caused = interference.costs(there) if interference.has_say(there) else np.zeros((2, len(there.rows)))
    learned = float(np.add(*interference.costs(here))[0]) if interference.has_say(here) else 0.0
    gains = np.expm1(np.minimum(max(ended, learned) - suffered - caused, harm))
    left = suffered if pod is victim else np.full(len(gains), harm - ended)

    cpu = CEILINGS["cpu"].share
    better = ranking.fresh & (ranking.verdicts == 0) & (gains >= _LEAST_GAIN)
    better &= ranking.scores > weighted_scores(here, ranking.profile)[0][0]
    # In a uniformly busy cluster a move would only pass the harm on.
    better &= cpu(there) - there.demand.cpu / there.cpu_capacity() / 2 < cpu(here)[0]
    for ceiling in CEILINGS.values():
        better &= ~(ceiling.share(there) > _MOST_USE)
    order = ranking.order()
    return (Target(ranking.names[at], math.exp(left[at]), float(gains[at])) for at in order[better[order]].tolist())


def _harm_ended(here: Inputs, pod: ClusterPod, victim: ClusterPod, finding: Finding) -> float:
    """The logarithm of the victim's slowdown that is put down to its being beside that pod, or on that node."""
    harm = math.log(finding.estimated_slowdown)
    if pod is victim:
        if not finding.suspects:
            raise StaysError("no neighbour is suspected, so the cause may be its own")
        return harm
    figures, exposure = here.interference.of(pod.workload), here.interference.of(victim.workload).exposure
    suspect = next(each for each in finding.suspects if each.uid == pod.cgroup_uid)
    if figures.pressure:
        return min(harm, max(exposure * figures.pressure / interference.cpus(here)[0], suspect.strength * harm / 2))
    if figures.harm_error is not None and 3 * figures.harm_error < harm / 10:
        raise StaysError("its workload has been seen to do no such harm")
    if suspect.method == "share" and suspect.strength < _LEAST_SHARE:
        raise StaysError("it is one suspect among several")
    return suspect.strength * harm


async def repelling_domains(cluster: Cluster, pod: ClusterPod, replacement: Replacement) -> set[tuple[str, str]]:
    """The labels of the nodes that other pods' anti-affinity keeps the replacement from."""
    found = set()
    async for node in paced(list(cluster.nodes.values())):
        for other in cluster.pods_on(node.name).values():
            for term in other.repels:
                if term.topology_key in node.labels and term.may_match(
                    other.namespace, pod.namespace, replacement.labels
                ):
                    found.add((term.topology_key, node.labels[term.topology_key]))
    return found


def admits(node: ClusterNode, replacement: Replacement, repelling: set[tuple[str, str]]) -> bool:
    """A taint that only discourages counts too, since the scheduler would then prefer the node that the pod left."""
    if (
        node.allocatable is None
        or len(node.taints) > len(node.barriers)
        or not repelling.isdisjoint(node.labels.items())
    ):
        return False
    return replacement.constraints.allow(node.name, node.labels, node.barriers)
