package elbowroom

import (
	"context"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"elbowroom.io/plugin/internal/advice"
)

// The extender would round this many points up to its full ten.
const favouredPoints = 95

// PreScore skips scoring for a pod that has no scores.
func (p *Plugin) PreScore(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	if p.attemptOf(ctx, state, pod).view == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

// Score leaves the work to NormalizeScore, since a node's points depend on the best candidate.
func (p *Plugin) Score(context.Context, fwk.CycleState, *v1.Pod, fwk.NodeInfo) (int64, *fwk.Status) {
	return 0, nil
}

// ScoreExtensions implements fwk.ScorePlugin.
func (p *Plugin) ScoreExtensions() fwk.ScoreExtensions {
	return p
}

// NormalizeScore gives each candidate its points. One that is over a ceiling gets none, unless all are.
func (p *Plugin) NormalizeScore(
	ctx context.Context, state fwk.CycleState, pod *v1.Pod, candidates fwk.NodeScoreList,
) *fwk.Status {
	a := p.attemptOf(ctx, state, pod)
	if a.view == nil {
		return nil
	}
	allowed := underCeilings(a.view, candidates)
	if left := p.offersLeft(a.view, allowed); left != nil {
		pointsByOffer(allowed, left)
	} else {
		pointsByScore(allowed, a.view.Score)
	}
	if a.view.Shadow {
		a.favoured = map[string]bool{}
		for _, each := range allowed {
			a.favoured[each.Name], each.Score = each.Score >= favouredPoints, 0
		}
	}
	return nil
}

func underCeilings(view *advice.View, candidates fwk.NodeScoreList) []*fwk.NodeScore {
	all := make([]*fwk.NodeScore, len(candidates))
	for i := range candidates {
		candidates[i].Score = 0
		all[i] = &candidates[i]
	}
	over := func(each *fwk.NodeScore) bool { return view.OverCeiling(each.Name) }
	if view.AnyOverCeiling() {
		if under := slices.DeleteFunc(slices.Clone(all), over); len(under) > 0 {
			return under
		}
	}
	return all
}

func pointsByScore(candidates []*fwk.NodeScore, scoreOf func(node string) float64) {
	scores, best := make([]float64, len(candidates)), math.Inf(-1)
	for i, each := range candidates {
		scores[i] = scoreOf(each.Name)
		best = max(best, scores[i])
	}
	for i, each := range candidates {
		each.Score = pointsBehind(best - scores[i])
	}
}

// pointsBehind is max(100 - 5 b, 20 - b / 5, 1) for a node whose score is b behind the best.
//
// The first term is the extender's scale. It is fixed, so that a small difference is never stretched. The second
// keeps the order of the nodes far behind, and the third keeps them ahead of those over a ceiling.
func pointsBehind(behind float64) int64 {
	points := max(100-5*behind, 20-behind/5)
	if !(points >= 1) { // also if it is not a number: points out of range would fail the pod
		return 1
	}
	return int64(math.Round(min(points, 100)))
}

// offersLeft returns what each candidate has yet to lend of the resources that the pod borrows. It is nil if the pod
// borrows nothing, or the backend knows none of these nodes' offers.
func (p *Plugin) offersLeft(view *advice.View, candidates []*fwk.NodeScore) []advice.Amounts {
	request, borrows := view.Borrows()
	if !borrows {
		return nil
	}
	left, anyKnown := make([]advice.Amounts, len(candidates)), false
	for i, each := range candidates {
		node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(each.Name)
		if err != nil {
			continue
		}
		offer, known := view.Offers.ByNode[each.Name]
		if anyKnown = anyKnown || known; !known {
			offer = amountsIn(node.GetAllocatable(), view.Offers)
		}
		for resource, held := range amountsIn(node.GetRequested(), view.Offers) {
			if request[resource] > 0 {
				left[i][resource] = max(offer[resource]-held, 0)
			}
		}
	}
	if !anyKnown {
		return nil
	}
	return left
}

// pointsByOffer gives the best candidate 100, and the others their share of that. A candidate is as good as its
// scarcer resource, each taken as a share of the most that any candidate has left.
func pointsByOffer(candidates []*fwk.NodeScore, left []advice.Amounts) {
	var most advice.Amounts
	for _, each := range left {
		most = advice.Amounts{max(most[0], each[0]), max(most[1], each[1])}
	}
	shares, best := make([]float64, len(left)), math.SmallestNonzeroFloat64
	for i, each := range left {
		shares[i] = 1
		for resource, amount := range each {
			if most[resource] > 0 {
				shares[i] = min(shares[i], float64(amount)/float64(most[resource]))
			}
		}
		best = max(best, shares[i])
	}
	for i, each := range candidates {
		each.Score = max(int64(math.Round(100*shares[i]/best)), 1)
	}
}
