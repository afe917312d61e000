# Every target has the same flags, so that Kubernetes is compiled once. Leaving out debugging data speeds that up.
export GOFLAGS := -trimpath -buildvcs=false -gcflags=all=-dwarf=false
export CGO_ENABLED := 0

STATICCHECK := honnef.co/go/tools/cmd/staticcheck@v0.8.2
KUBERNETES = $(shell go list -m -f '{{.Version}}' k8s.io/kubernetes)
VERSION = -X k8s.io/component-base/version.gitVersion=$(KUBERNETES)+elbowroom \
	-X k8s.io/component-base/version.gitMajor=1 \
	-X k8s.io/component-base/version.gitMinor=$(word 2,$(subst ., ,$(KUBERNETES)))

.PHONY: build lint test

build:
	go build -ldflags '-s -w $(VERSION)' -o bin/kube-scheduler ./cmd/kube-scheduler

lint:
	@test -z "$$(gofmt -l .)" || { gofmt -d .; exit 1; }
	go vet ./...
	go run $(STATICCHECK) ./...

test:
	go test -vet=off ./elbowroom/...
	CGO_ENABLED=1 go test -vet=off -race ./internal/...
