package elbowroom

import (
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"elbowroom.io/plugin/internal/advice"
)

const (
	defaultTimeout = 100 * time.Millisecond
	longestTimeout = time.Minute
)

// Args are the plugin's entry under pluginConfig.
type Args struct {
	metav1.TypeMeta `json:",inline"`
	advice.Endpoint `json:",inline"`
	// Profile is the backend's scoring profile. By default it is the one that the backend gives schedulers.
	Profile string `json:"profile,omitempty"`
	// Timeout is the longest that a pod waits for scores that are not in memory.
	Timeout metav1.Duration `json:"timeout"`
	// Filter refuses a node that is over a ceiling, while another will do. If false, such a node only gets no points.
	Filter bool `json:"filter"`
}

func parseArgs(given runtime.Object) (Args, error) {
	args := Args{Timeout: metav1.Duration{Duration: defaultTimeout}, Filter: true}
	raw, ok := given.(*runtime.Unknown)
	if !ok || raw == nil {
		return args, errors.New("there are none: add pluginConfig: [{name: Elbowroom, args: {backend: HOST:PORT}}]")
	}
	if err := yaml.UnmarshalStrict(raw.Raw, &args); err != nil {
		return args, err
	}
	if timeout := args.Timeout.Duration; timeout < time.Millisecond || timeout > longestTimeout {
		return args, fmt.Errorf("timeout is %v: give one from 1ms to %v", timeout, longestTimeout)
	}
	return args, args.Endpoint.Validate()
}
