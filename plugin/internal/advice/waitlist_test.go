package advice

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestWhoIsReleased(t *testing.T) {
	offering := func(a Amounts) *Offers { return &Offers{ByNode: map[string]Amounts{"a": a, "other": {99, 99}}} }
	for _, test := range []struct {
		name   string
		offers *Offers
		after  time.Duration
		want   string
	}{
		{"room only where nobody was refused", offering(Amounts{4, 9}), 0, ""},
		{"room in one resource", offering(Amounts{9, 1}), 0, ""},
		{"room for the smaller", offering(Amounts{5, 2}), 0, "small"},
		{"room for both", offering(Amounts{8, 2}), 0, "large small"},
		{"the node's offer is no longer known", &Offers{}, 0, "large small"},
		{"no backend", nil, 0, "large small"},
		{"long after", offering(Amounts{}), time.Hour, "large small"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var list Waitlist[string]
			list.Add("small", "", Amounts{1, 1}, "a", Amounts{5, 2}, start)
			list.Add("placed", "", Amounts{1, 1}, "a", Amounts{6, 3}, start)
			list.Add("large", "", Amounts{4, 1}, "a", Amounts{8, 2}, start)
			list.Remove("placed")
			released := list.Release(test.offers, start.Add(test.after))
			if got := strings.Join(slices.Sorted(maps.Keys(released)), " "); got != test.want {
				t.Errorf("released %q, want %q", got, test.want)
			}
			if rest := list.Release(nil, start); len(rest)+len(released) != 2 || len(list.groups) != 0 {
				t.Errorf("then released %v, and kept %v", rest, list.groups)
			}
		})
	}
}
