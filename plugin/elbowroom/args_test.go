package elbowroom

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
)

func TestArgsHaveDefaults(t *testing.T) {
	args, err := parseArgs(&runtime.Unknown{Raw: []byte(`{"backend": "elbowroom:9740"}`)})
	if err != nil || args.Backend != "elbowroom:9740" || args.Timeout.Duration != defaultTimeout || !args.Filter {
		t.Errorf("got %+v, %v", args, err)
	}
}

func TestBadArgsAreNamed(t *testing.T) {
	for given, want := range map[string]string{
		`{}`:                                 "give a host and a port",
		`{backend: "a:1", weight: 5}`:        `unknown field "weight"`,
		`{backend: "a:1", timeout: 0s}`:      "timeout is 0s",
		`{backend: "a:1", timeout: 100}`:     "timeout",
		`{backend: "a:1", timeout: "soon"}`:  `invalid duration "soon"`,
		`{backend: "a:1", filter: "surely"}`: "filter",
	} {
		if _, err := parseArgs(&runtime.Unknown{Raw: []byte(given)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", given, err, want)
		}
	}
}
