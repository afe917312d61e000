package advice

import "time"

// latency judges whether the backend is quick enough to wait for. A deadline alone would not do: a backend that
// always just met it would hold the scheduler to ten new classes a second.
type latency struct {
	timeout time.Duration
	mean    time.Duration // of about the last ten answers
	slow    bool
}

func (l *latency) limit() time.Duration {
	return l.timeout / 5
}

func (l *latency) answered(took time.Duration) {
	l.mean += (min(took, l.timeout) - l.mean) / 10
	if l.mean > l.limit() {
		l.slow = true
	} else if l.mean < l.limit()*3/4 { // lower, so that a backend near the limit does not come and go
		l.slow = false
	}
}

// missed notes that a pod waited for the whole timeout. It takes ten quick answers to make up for that.
func (l *latency) missed() {
	l.mean, l.slow = max(l.mean, 2*l.limit()), true
}
