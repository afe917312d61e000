package advice

import (
	"sync"
	"time"
)

// The scheduler retries every pod after five minutes, which enters it anew. One that is older has been deleted.
const longestWait = 6 * time.Minute

// Waitlist holds the borrowers that were refused somewhere for want of an offer, until one of those offers is enough.
// No object in the cluster changes when that happens, so the scheduler's queue would not learn of it.
// Its zero value is ready, and safe for concurrent use.
type Waitlist[Pod any] struct {
	mu     sync.Mutex
	groups map[Amounts]*waitGroup[Pod] // by what their pods request, so that each pod need not list the nodes
}

type waitGroup[Pod any] struct {
	pods  map[string]waiter[Pod] // by UID
	needs map[string]Amounts     // by node: the offer at which one of the pods fits
}

type waiter[Pod any] struct {
	pod   Pod
	since time.Time
}

// Add notes that a pod which requests so much would fit on a node if the node's offer covered need.
func (w *Waitlist[Pod]) Add(uid string, pod Pod, request Amounts, node string, need Amounts, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.groups == nil {
		w.groups = map[Amounts]*waitGroup[Pod]{}
	}
	group := w.groups[request]
	if group == nil {
		group = &waitGroup[Pod]{map[string]waiter[Pod]{}, map[string]Amounts{}}
		w.groups[request] = group
	}
	if before, found := group.needs[node]; found {
		need = Amounts{min(need[0], before[0]), min(need[1], before[1])}
	}
	group.pods[uid], group.needs[node] = waiter[Pod]{pod, now}, need
}

// Remove forgets a pod that has found a node.
func (w *Waitlist[Pod]) Remove(uid string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, group := range w.groups {
		delete(group.pods, uid)
	}
}

// Release removes and returns the pods that are worth another try. Without offers, that is all of them.
func (w *Waitlist[Pod]) Release(offers *Offers, now time.Time) map[string]Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	released := map[string]Pod{}
	for request, group := range w.groups {
		hasRoom := group.hasRoom(offers)
		for uid, each := range group.pods {
			if hasRoom || now.Sub(each.since) > longestWait {
				released[uid] = each.pod
				delete(group.pods, uid)
			}
		}
		if len(group.pods) == 0 {
			delete(w.groups, request)
		}
	}
	return released
}

func (g *waitGroup[Pod]) hasRoom(offers *Offers) bool {
	if offers == nil {
		return true
	}
	for node, need := range g.needs {
		if offer, known := offers.ByNode[node]; !known || offer.Covers(need) {
			return true
		}
	}
	return false
}
