package elbowroom

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	fwk "k8s.io/kube-scheduler/framework"

	"elbowroom.io/plugin/internal/advice"
)

func TestPointsAreOnTheExtendersScale(t *testing.T) {
	for behind, want := range map[float64]int64{0: 100, 0.05: 100, 0.2: 99, 2: 90, 16: 20, 50: 10, 100: 1, math.NaN(): 1} {
		if got := pointsBehind(behind); got != want {
			t.Errorf("%v behind: got %d, want %d", behind, got, want)
		}
	}
}

func TestPointsKeepTheOrderAndNeverStretchADifference(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		behind, more := 120*random.Float64(), random.ExpFloat64()
		better, worse := pointsBehind(behind), pointsBehind(behind+more)
		if worse < 1 || better > 100 || worse > better || float64(better-worse) > 5*more+1 {
			t.Fatalf("%v behind gets %d, and %v more gets %d", behind, better, more, worse)
		}
	}
}

func TestABorrowersPointsGoByTheScarcerResource(t *testing.T) {
	for _, test := range []struct {
		left []advice.Amounts
		want []int64
	}{
		{[]advice.Amounts{{8000, 0}, {7920, 0}, {2000, 0}}, []int64{100, 99, 25}},
		{[]advice.Amounts{{8000, 1 << 30}, {4000, 8 << 30}}, []int64{25, 100}},
		{[]advice.Amounts{{1, 0}, {0, 1}}, []int64{1, 1}},
		{[]advice.Amounts{{}, {}}, []int64{100, 100}},
		{[]advice.Amounts{{math.MaxInt64, 0}, {1, 0}}, []int64{100, 1}},
	} {
		var candidates []*fwk.NodeScore
		for range test.left {
			candidates = append(candidates, &fwk.NodeScore{})
		}
		pointsByOffer(candidates, test.left)
		if !slices.EqualFunc(candidates, test.want, func(c *fwk.NodeScore, want int64) bool { return c.Score == want }) {
			t.Errorf("%v: got %v and %v, want %v", test.left, candidates[0], candidates[1], test.want)
		}
	}
}
