package advice

import (
	"time"

	pb "elbowroom.io/plugin/api/v1"
)

const (
	refreshAfter = 2 * time.Second  // the age at which a class in use is scored again; agents report every 5 s
	maxAge       = 5 * time.Second  // the age at which scores and offers expire
	inUseFor     = 30 * time.Second // how long after its last pod a class is kept fresh
	maxClasses   = 256              // 17 bytes a node each
	// The backend takes messages of 4 MiB.
	maxReservationBytes = 1 << 20
)

// class is the pods that the backend cannot tell apart.
type class struct {
	pod    string
	table  *table // nil until the first answer
	uses   int
	usedAt time.Time
}

// reservation is an entry of the journal.
type reservation struct {
	message    *pb.Reservation
	node       string
	cost, size float64
}

// cache is what one stream has told us, and the journal of what we have done since. Its caller holds the lock.
type cache struct {
	rows       rows
	classes    map[string]*class
	offers     *Offers
	shadow     bool
	receivedAt time.Time

	journal []reservation
	dropped int // how many reservations came before the journal's first
	sent    int // how many the backend has been sent
}

func newCache() *cache {
	return &cache{classes: map[string]*class{}, offers: &Offers{}}
}

// use returns a pod's class, which takes the place of another if need be.
func (c *cache) use(pod string, now time.Time) *class {
	found := c.classes[pod]
	if found == nil {
		if len(c.classes) >= maxClasses {
			delete(c.classes, c.leastNeeded().pod)
		}
		found = &class{pod: pod}
		c.classes[pod] = found
	}
	found.uses++
	found.usedAt = now
	return found
}

func (c *cache) leastNeeded() *class {
	var least *class
	for _, each := range c.classes {
		if least == nil || each.usedAt.Before(least.usedAt) {
			least = each
		}
	}
	return least
}

// view returns a class's scores less the cost of what was reserved since, or nil if the backend must be asked.
func (c *cache) view(of *class, now time.Time) *View {
	t := of.table
	if t == nil || now.Sub(t.receivedAt) > maxAge || t.counted < c.dropped {
		return nil
	}
	view := &View{Shadow: c.shadow, Offers: c.offers, table: t}
	if t.podError != "" {
		return view
	}
	since := c.journal[t.counted-c.dropped:]
	view.lowered = make(map[int]float64, len(since))
	taken := make(map[int]float64, len(since))
	for _, each := range since {
		if row, known := t.rows.byNode[each.node]; known {
			view.lowered[row] += each.cost
			if taken[row] += each.size; taken[row] > t.slack.at(row) {
				return nil
			}
		}
	}
	return view
}

// stalest returns the class that most needs a refresh, or nil. A class that has had one pod may never have another.
func (c *cache) stalest(now time.Time) *class {
	var stalest *class
	oldest := now.Add(-refreshAfter)
	for pod, each := range c.classes {
		if now.Sub(each.usedAt) > inUseFor {
			delete(c.classes, pod)
		} else if each.uses > 1 && each.table != nil && each.table.receivedAt.Before(oldest) {
			stalest, oldest = each, each.table.receivedAt
		}
	}
	return stalest
}

func (c *cache) hasUnsent() bool {
	return c.sent < c.dropped+len(c.journal)
}

// takeUnsent returns the reservations for the next request.
func (c *cache) takeUnsent() []*pb.Reservation {
	var messages []*pb.Reservation
	for bytes := 0; c.hasUnsent() && bytes < maxReservationBytes; c.sent++ {
		message := c.journal[c.sent-c.dropped].message
		messages = append(messages, message)
		bytes += len(message.GetPod()) + len(message.GetName()) + len(message.GetNode()) + len(message.GetUid())
	}
	return messages
}

// receive takes the response to the last request, which asked about this class, or about none.
func (c *cache) receive(response *pb.AdviseResponse, asked *class, now time.Time) error {
	if len(response.GetNodes()) > 0 {
		c.rows = newRows(response.GetNodes())
	}
	c.offers, c.shadow, c.receivedAt = c.offers.after(response), response.GetShadow(), now
	if asked != nil {
		answer, err := newTable(response, c.rows, c.sent, now)
		if err != nil {
			return err
		}
		asked.table = answer
	}
	c.trim(now)
	return nil
}

// trim drops the reservations that every usable table already counts.
func (c *cache) trim(now time.Time) {
	needed := c.sent
	for _, each := range c.classes {
		if each.table != nil && now.Sub(each.table.receivedAt) <= maxAge {
			needed = min(needed, each.table.counted)
		}
	}
	if needed > c.dropped {
		c.journal, c.dropped = c.journal[needed-c.dropped:], needed
	}
}
