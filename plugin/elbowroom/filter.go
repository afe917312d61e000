package elbowroom

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"elbowroom.io/plugin/internal/advice"
)

// These show in a Pending pod's condition, after the number of nodes.
const (
	reasonCeiling = "node(s) would be over an elbowroom ceiling"
	reasonOffer   = "node(s) had too little of their elbowroom offer left"
)

const retryEvery = 250 * time.Millisecond

// PreFilter looks up the pod's scores, and skips Filter unless that could refuse a node.
func (p *Plugin) PreFilter(
	ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	a := p.attemptOf(ctx, state, pod)
	if a.view == nil || a.view.Shadow {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	if p.args.Filter && a.view.AnyOverCeiling() && !p.extenderFilters(pod) {
		// Put off until Filter, since the other plugins' filters need their own PreFilter to have run.
		a.canAvoidCeilings = sync.OnceValue(func() bool {
			return slices.ContainsFunc(nodes, func(node fwk.NodeInfo) bool {
				return !a.view.OverCeiling(node.Node().Name) &&
					p.handle.RunFilterPluginsWithNominatedPods(ctx, state, pod, node).IsSuccess()
			})
		})
	} else if _, borrows := a.view.Borrows(); !borrows {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// extenderFilters says whether an extender has the last word on the pod's nodes, and might refuse those that we leave.
func (p *Plugin) extenderFilters(pod *v1.Pod) bool {
	return slices.ContainsFunc(p.handle.Extenders(), func(e fwk.Extender) bool {
		return e.IsFilter() && e.IsInterested(pod)
	})
}

// PreFilterExtensions is nil: what borrowers hold is read from the node that Filter is given.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions {
	return nil
}

// Filter refuses a borrower where too little of the offer is left. It refuses any pod where it would cross a ceiling,
// but only if another node is sure to take it: a ceiling never leaves a pod Pending, and never causes a preemption.
func (p *Plugin) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	a, name := p.attemptOf(ctx, state, pod), node.Node().Name
	if a.view == nil || a.view.Shadow {
		return nil
	}
	if request, borrows := a.view.Borrows(); borrows {
		offer, known := a.view.Offers.ByNode[name]
		if need := needOn(node, request, a.view.Offers); known && !offer.Covers(need) {
			p.counters.offerGone.Inc()
			p.waitlist.Add(string(pod.UID), pod, request, name, need, time.Now())
			if offer.Covers(request) {
				return fwk.NewStatus(fwk.Unschedulable, reasonOffer) // preempting other borrowers would help
			}
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonOffer)
		}
	}
	if a.canAvoidCeilings != nil && a.view.OverCeiling(name) && a.canAvoidCeilings() {
		p.counters.overCeiling.Inc()
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonCeiling)
	}
	return nil
}

// needOn returns the offer that a node needs for its borrowers and this one, in the resources that this one requests.
func needOn(node fwk.NodeInfo, request advice.Amounts, offers *advice.Offers) advice.Amounts {
	need := request
	for i, held := range amountsIn(node.GetRequested(), offers) {
		if request[i] > 0 {
			need[i] += held
		}
	}
	return need
}

func amountsIn(resources fwk.Resource, offers *advice.Offers) advice.Amounts {
	extended := resources.GetScalarResources()
	return advice.Amounts{extended[v1.ResourceName(offers.Resources[0])], extended[v1.ResourceName(offers.Resources[1])]}
}

// EventsToRegister names the changes in the cluster that can make room for a refused borrower.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.Pod, ActionType: fwk.Delete}, QueueingHintFn: afterPodDeleted},
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add | fwk.UpdateNodeAllocatable}},
	}, nil
}

func afterPodDeleted(_ klog.Logger, _ *v1.Pod, deleted, _ any) (fwk.QueueingHint, error) {
	if pod, ok := deleted.(*v1.Pod); ok && pod.Spec.NodeName == "" && pod.Status.NominatedNodeName == "" {
		return fwk.QueueSkip, nil // it held nothing
	}
	return fwk.Queue, nil
}

// retryBorrowers covers the rest: an offer that has grown, and a backend that has gone.
func (p *Plugin) retryBorrowers(ctx context.Context) {
	if pods := p.waitlist.Release(p.client.Offers(), time.Now()); len(pods) > 0 {
		p.handle.Activate(klog.FromContext(ctx), pods)
	}
}
