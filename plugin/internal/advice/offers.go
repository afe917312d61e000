package advice

import (
	"maps"

	pb "elbowroom.io/plugin/api/v1"
)

// Amounts is so much of an offer: millicores of CPU, and bytes of memory.
type Amounts [2]int64

func amountsOf(message *pb.OfferAmounts) Amounts {
	return Amounts{message.GetCpuMillicores(), message.GetMemoryBytes()}
}

// Covers says whether a holds at least as much of each resource as need.
func (a Amounts) Covers(need Amounts) bool {
	return a[0] >= need[0] && a[1] >= need[1]
}

// Offers is what nodes can lend now, which a Node shows only some seconds later. It is never changed.
type Offers struct {
	// Resources names the extended resources by which pods request the two Amounts.
	Resources [2]string
	// ByNode lacks the nodes of whose offer the backend knows nothing.
	ByNode map[string]Amounts
}

// after returns the offers with a response's changes.
func (o *Offers) after(response *pb.AdviseResponse) *Offers {
	next := &Offers{[2]string{response.GetCpuResource(), response.GetMemoryResource()}, o.ByNode}
	if len(response.GetOffers()) > 0 {
		next.ByNode = make(map[string]Amounts, len(o.ByNode))
		maps.Copy(next.ByNode, o.ByNode)
	}
	for _, offer := range response.GetOffers() {
		if offer.GetAmounts() == nil {
			delete(next.ByNode, offer.GetNode())
		} else {
			next.ByNode[offer.GetNode()] = amountsOf(offer.GetAmounts())
		}
	}
	return next
}
