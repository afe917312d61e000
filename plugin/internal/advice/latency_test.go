package advice

import (
	"testing"
	"time"
)

func TestSlownessGoesByTheMeanAndByMissedDeadlines(t *testing.T) {
	l := latency{timeout: 100 * time.Millisecond}
	for _, step := range []struct {
		what    string
		answers int
		each    time.Duration
		slow    bool
	}{
		{"quick answers", 50, 2 * time.Millisecond, false},
		{"one late refresh", 1, time.Minute, false},
		{"answers that just meet the deadline", 2, 90 * time.Millisecond, true},
		{"answers just under the limit", 100, 19 * time.Millisecond, true},
		{"quick answers again", 5, time.Millisecond, false},
	} {
		for range step.answers {
			l.answered(step.each)
		}
		if l.slow != step.slow {
			t.Errorf("after %s, slow is %v", step.what, l.slow)
		}
	}
	l.missed()
	if l.answered(0); !l.slow {
		t.Error("one quick answer made up for a missed deadline")
	}
}
