package elbowroom

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The label "profile" is the scheduler's profile, as in the scheduler's own metrics.
var (
	backendUp = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "elbowroom_plugin_backend_up",
		Help: "1 while the backend answers in time, and 0 while pods are placed without it.",
	}, []string{"profile"})

	backendSeconds = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name:    "elbowroom_plugin_backend_duration_seconds",
		Help:    "Time from a request on the stream to its answer.",
		Buckets: metrics.ExponentialBuckets(0.0005, 2, 12),
	}, []string{"profile"})

	attempts = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "elbowroom_plugin_attempts_total",
		Help: "Attempts to schedule a pod, by where its scores came from: memory, backend or none.",
	}, []string{"profile", "scores"})

	refusals = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "elbowroom_plugin_refusals_total",
		Help: "Times that a node was refused for a pod, by reason: ceiling or offer.",
	}, []string{"profile", "reason"})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(backendUp, backendSeconds, attempts, refusals)
	})
)

// counters are one profile's series, which exist from the start.
type counters struct {
	fromMemory, fromBackend, unscored metrics.CounterMetric
	overCeiling, offerGone            metrics.CounterMetric
}

func newCounters(profile string) counters {
	registerMetrics()
	return counters{
		fromMemory:  attempts.WithLabelValues(profile, "memory"),
		fromBackend: attempts.WithLabelValues(profile, "backend"),
		unscored:    attempts.WithLabelValues(profile, "none"),
		overCeiling: refusals.WithLabelValues(profile, "ceiling"),
		offerGone:   refusals.WithLabelValues(profile, "offer"),
	}
}
