package advice

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"google.golang.org/grpc"

	pb "elbowroom.io/plugin/api/v1"
)

// backend answers on loopback. The real one is met in tests/plugin; this one can be held up and cut off at will.
type backend struct {
	pb.UnimplementedScoringServiceServer
	held         sync.RWMutex // locked to keep it from answering
	cutOff       atomic.Bool  // ends the stream at its next request
	streams      atomic.Int64
	reservations atomic.Int64
	complaints   atomic.Int64 // in the client's log
	up           atomic.Bool  // by the client's metric
}

func (b *backend) Advise(stream pb.ScoringService_AdviseServer) error {
	b.streams.Add(1)
	for {
		request, err := stream.Recv()
		if err != nil || b.cutOff.Swap(false) {
			return errors.New("cut off")
		}
		b.held.RLock()
		b.reservations.Add(int64(len(request.GetReservations())))
		b.held.RUnlock()
		response := answer(90, 80)
		response.Offers = []*pb.NodeOffer{{Node: "a", Amounts: &pb.OfferAmounts{CpuMillicores: b.reservations.Load()}}}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}

func connected(t *testing.T, timeout time.Duration) (*Client, *backend) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	b, server := &backend{}, grpc.NewServer()
	pb.RegisterScoringServiceServer(server, b)
	log := func(_, line string) {
		if strings.Contains(line, "not scoring") {
			b.complaints.Add(1)
		}
	}
	client := New(Config{
		Endpoint: Endpoint{Backend: listener.Addr().String()}, Timeout: timeout,
		Logger: funcr.New(log, funcr.Options{}), HealthChanged: b.up.Store, Answered: func(time.Duration) {},
	})
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) })
	running.Go(func() { client.Run(t.Context()) })
	t.Cleanup(func() { server.Stop(); running.Wait() })
	eventually(t, "the stream", b.up.Load)
	return client, b
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute for %s", what)
		}
	}
}

func TestEveryCallIsSafeBesideTheStreamAndNoReservationIsLost(t *testing.T) {
	client, b := connected(t, time.Minute)
	var waitlist Waitlist[int]
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := range 100 {
				view, _, err := client.Scores(t.Context(), fmt.Sprint(i%7))
				if err != nil || view.Score("a") < 86 {
					t.Errorf("got %v, %v", view, err)
					return
				}
				uid := fmt.Sprint(caller, i)
				waitlist.Add(uid, i, Amounts{1}, "a", view.Offers.ByNode["a"], time.Now())
				client.Reserve(&pb.Reservation{Uid: uid, Node: "a"}, view)
				if i%10 == 0 {
					client.Unreserve(uid, "a")
					waitlist.Release(client.Offers(), time.Now())
				}
				waitlist.Remove(uid)
			}
		})
	}
	callers.Wait()
	eventually(t, "all reservations", func() bool { return client.Offers().ByNode["a"][0] == 440 })
	if b.complaints.Load() != 0 {
		t.Error("the client complained")
	}
}

func TestOnlyOnePodWaitsForABackendThatStopsAnswering(t *testing.T) {
	client, b := connected(t, time.Second)
	b.held.Lock()
	// Were each to wait its second, the test would run out of time.
	for i := range 10_000 {
		if _, _, err := client.Scores(t.Context(), fmt.Sprint(i)); !errors.Is(err, ErrUnavailable) {
			t.Fatalf("got %v", err)
		}
	}
	eventually(t, "it to try two more streams", func() bool { return b.streams.Load() >= 3 })
	if b.up.Load() || b.complaints.Load() != 1 || client.Offers() != nil {
		t.Errorf("up is %v, after %d complaints", b.up.Load(), b.complaints.Load())
	}
	b.held.Unlock()
	eventually(t, "scores", func() bool {
		_, _, err := client.Scores(t.Context(), "web")
		return err == nil && b.up.Load()
	})
}

func TestASlowBackendIsWaitedForAgainOnceItIsQuick(t *testing.T) {
	client, b := connected(t, time.Minute)
	client.mu.Lock()
	client.latency.missed()
	client.mu.Unlock()
	eventually(t, "the complaint", func() bool { return b.complaints.Load() == 1 })
	eventually(t, "it to recover", b.up.Load)
	if _, asked, err := client.Scores(t.Context(), "web"); !asked || err != nil || b.streams.Load() != 1 {
		t.Errorf("asked is %v, with %v, on stream %d", asked, err, b.streams.Load())
	}
}

func TestAStreamThatEndsAndIsOpenedAgainIsNoOutage(t *testing.T) {
	client, b := connected(t, time.Minute)
	opened := time.Now()
	eventually(t, "the stream to count as sound", func() bool { return time.Since(opened) > reconnectAfter })
	b.cutOff.Store(true)
	eventually(t, "another stream", func() bool { return b.streams.Load() == 2 && client.Offers() != nil })
	if b.complaints.Load() != 0 {
		t.Error("the client complained")
	}
}
