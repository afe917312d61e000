package advice

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var errSlow = errors.New("the backend is too slow to wait for")

// health says when advice stops and when it is back: once for each cause, however often connecting fails.
type health struct {
	logger  logr.Logger
	changed func(up bool)
	up      bool
	logged  map[string]bool // the causes of this outage
}

func (h *health) recovered() {
	if !h.up {
		h.up, h.logged = true, nil
		h.changed(true)
		h.logger.Info("Elbowroom is scoring pods")
	}
}

func (h *health) failed(err error) {
	cause := causeOf(err)
	if h.logged[cause] {
		return
	}
	if h.logged == nil {
		h.logged = map[string]bool{}
	}
	h.up, h.logged[cause] = false, true
	h.changed(false)
	if status.Code(err) == codes.Unimplemented {
		err = fmt.Errorf("the backend is older than this plugin: upgrade it (%w)", err)
	}
	h.logger.Error(err, "Elbowroom is not scoring pods; the other plugins place them")
}

func causeOf(err error) string {
	switch {
	case errors.Is(err, errSlow):
		return "slow"
	case strings.Contains(err.Error(), "tls: "): // gRPC gives it the code of a refused connection
		return "TLS"
	default:
		return status.Code(err).String()
	}
}
