package redisstore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// brief is a timeout that tests can wait out, and that a loaded machine meets.
const brief = 500 * time.Millisecond

// changes records what OnChange is told.
type changes struct {
	t    *testing.T
	mu   sync.Mutex
	errs []error
}

func watched(t *testing.T, url string, timeout time.Duration) (*Store, *changes) {
	c := &changes{t: t}
	s := unstarted(t, Options{URL: url, Timeout: timeout, OnChange: func(err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.errs = append(c.errs, err)
	}})
	s.Start()
	return s, c
}

func (c *changes) seen() []error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.errs)
}

// expect waits for the changes, each "up" or a part of an error, and no others.
func (c *changes) expect(want ...string) {
	c.t.Helper()
	redistest.Await(c.t, "the store has changed", func() bool { return len(c.seen()) >= len(want) })
	if got := c.seen(); !slices.EqualFunc(got, want, func(err error, text string) bool {
		return (err == nil) == (text == "up") && (err == nil || strings.Contains(err.Error(), text))
	}) {
		c.t.Fatalf("got the changes %v, want %q", got, want)
	}
}

var roomy = window(1000, day)

func try(s *Store, key ratelimit.Key) error {
	claims := []Claim{claim("z", key, roomy, 1)}
	pass, err := s.Decide(context.Background(), claims)
	if err != nil && (pass || claims[0].Outcome != ratelimit.Outcome{}) {
		panic("an outcome came with an error")
	}
	return err
}

// awaitUp waits until the store has a link, and has judged the calls that failed before:
// while it judges one, it may turn others away. It takes failures in turn, and only with
// a link. So it is ready once it has taken one that is too old to matter.
func awaitUp(t *testing.T, s *Store) {
	t.Helper()
	redistest.Await(t, "the store has room for a failure", func() bool {
		select {
		case s.failures <- failure{}:
			return true
		default:
			return false
		}
	})
	redistest.Await(t, "the store is up", func() bool { return len(s.failures) == 0 })
}

// awaitDown calls until the store is down, and returns how many calls timed out.
func awaitDown(t *testing.T, s *Store) (timeouts int) {
	t.Helper()
	n := 0
	redistest.Await(t, "the store is down", func() bool {
		if n++; errors.Is(try(s, numbered(n)), s.errTimeout) && s.health.Load().link != nil {
			timeouts++
		}
		return s.health.Load().link == nil
	})
	return timeouts
}

func TestOutages(t *testing.T) {
	t.Parallel()
	config := func(name, value string) func(*redistest.Server) {
		return func(s *redistest.Server) { s.Do("CONFIG", "SET", name, value) }
	}
	absent := strings.Split(redistest.New(t, redistest.Options{}).Addr, ":")
	demote := func(s *redistest.Server) { s.Do("REPLICAOF", absent[0], absent[1]) }
	for name, outage := range map[string]struct {
		begin, end func(*redistest.Server)
		cause      string
	}{
		"killed":        {(*redistest.Server).Kill, (*redistest.Server).Restart, "redisstore: "},
		"frozen":        {(*redistest.Server).Freeze, (*redistest.Server).Thaw, "no answer within 500ms"},
		"out of memory": {config("maxmemory", "1"), config("maxmemory", "0"), "OOM"},
		"read-only":     {demote, func(s *redistest.Server) { s.Do("REPLICAOF", "NO", "ONE") }, "READONLY"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, redistest.Options{})
			s, changes := watched(t, server.URL(), brief)
			awaitUp(t, s)
			outage.begin(server)
			if timeouts := awaitDown(t, s); timeouts > maxStrikes {
				t.Errorf("%d calls waited for the timeout", timeouts)
			}
			// The store stays down over several attempts to connect.
			for end := time.Now().Add(3 * redialInterval); time.Now().Before(end); time.Sleep(time.Millisecond) {
				if err := try(s, customer); err == nil || !strings.Contains(err.Error(), "the store is down") {
					t.Fatalf("got %v", err)
				}
			}
			changes.expect(outage.cause)
			outage.end(server)
			changes.expect(outage.cause, "up")
			noError(t, try(s, customer))
		})
	}
}

func TestAServerAbsentAtTheStart(t *testing.T) {
	t.Parallel()
	server := redistest.New(t, redistest.Options{})
	s, changes := watched(t, server.URL(), ample)
	equal(t, "the call fails", try(s, customer) != nil, true)
	changes.expect("refused")
	server.Restart()
	changes.expect("refused", "up")
	noError(t, try(s, customer))
}

func TestLostScriptsAndConnectionsAreNoOutage(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	s, changes := watched(t, server.URL(), ample)
	c := claim("z", customer, roomy, 1)
	c.Quota = true
	decide(t, s, c)
	server.Do("SCRIPT", "FLUSH")
	equal(t, "Remaining", decide(t, s, c).Remaining, 998)
	server.Do("CLIENT", "KILL", "TYPE", "normal")
	redistest.Await(t, "the client has dialled again", func() bool { return try(s, customer) == nil })
	changes.expect()
}

func TestAChargeThatMayHaveRunIsNotRepeated(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	s, _ := watched(t, server.URL(), brief)
	awaitUp(t, s)
	server.Freeze()
	equal(t, "the error", try(s, customer), s.errTimeout)
	awaitDown(t, s)
	server.Thaw()
	awaitUp(t, s)
	status, _, err := s.Inspect(t.Context(), "z", customer, always(roomy))
	noError(t, err)
	if status.Remaining < 999 {
		t.Errorf("one call left %d of 1000", status.Remaining)
	}
}

// More callers than any queue holds must each get away, and so must Close.
func TestAFrozenServerHoldsNobody(t *testing.T) {
	t.Parallel()
	single, cluster := redistest.Start(t, redistest.Options{}), redistest.StartCluster(t)
	for url, server := range map[string]*redistest.Server{single.URL(): single, cluster.URL(): cluster[1]} {
		s, changes := watched(t, url, brief)
		awaitUp(t, s)
		server.Freeze()
		var callers sync.WaitGroup
		for i := range 4000 {
			callers.Go(func() { _ = try(s, numbered(i)) })
		}
		callers.Wait()
		changes.expect("no answer")
		s.Close()
		s.Close()
		equal(t, "after Close", try(s, customer), errClosed)
	}
}

func TestACallersOwnContextIsNoOutage(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	s, changes := watched(t, server.URL(), ample)
	awaitUp(t, s)
	server.Freeze()
	for range 2 * maxStrikes {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		_, err := s.Decide(ctx, []Claim{claim("z", customer, roomy, 1)})
		cancel()
		equal(t, "the error", err, context.DeadlineExceeded)
	}
	server.Thaw()
	noError(t, try(s, customer))
	changes.expect()
}

// The probe's key is allowed and no other is, so only calls fail.
func TestAServerThatFailsOnlyCallsIsLeftAloneEverLonger(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	server.Do("ACL", "SETUSER", "default", "resetkeys", "~*probe*")
	s, changes := watched(t, server.URL(), ample)
	for i := range 3 {
		awaitUp(t, s)
		awaitDown(t, s)
		server.Do("CONFIG", "RESETSTAT")
		awaitUp(t, s)
		if probes := server.Calls("evalsha"); probes < 1<<i {
			t.Errorf("back after %d probes", probes)
		}
	}
	changes.expect("NOPERM", "up", "NOPERM", "up", "NOPERM", "up")
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	s, limit := started(t, group.URL()), window(5, day)
	decide(t, s, claim("z", customer, limit, 3))
	group.AwaitReplica()
	group.Master.Kill()
	redistest.Await(t, "the replica has taken over", func() bool { return try(s, neighbour) == nil })
	awaitUp(t, s)
	equal(t, "two more pass", decide(t, s, claim("z", customer, limit, 2)).OK, true)
	equal(t, "a sixth passes", decide(t, s, claim("z", customer, limit, 1)).OK, false)
}

func TestASlotThatMoves(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	s, changes := watched(t, cluster[0].URL(), ample)
	c, name := claim("z", customer, roomy, 1), s.keys.name("z", customer)
	c.Quota = true
	decide(t, s, c)

	at := slices.IndexFunc(cluster, func(node *redistest.Server) bool { return slices.Contains(node.Do("KEYS", "*"), name) })
	from, to := cluster[at], cluster[(at+1)%len(cluster)]
	slot, target := from.Do("CLUSTER", "KEYSLOT", name)[0], to.Do("CLUSTER", "MYID")[0]
	host, port, _ := strings.Cut(to.Addr, ":")
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", from.Do("CLUSTER", "MYID")[0])
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", target)
	from.Do("MIGRATE", host, port, name, "0", "20000")
	equal(t, "Remaining after ASK", decide(t, s, c).Remaining, 998)
	to.Do("CLUSTER", "SETSLOT", slot, "NODE", target)
	from.Do("CLUSTER", "SETSLOT", slot, "NODE", target)
	equal(t, "Remaining after MOVED", decide(t, s, c).Remaining, 997)
	changes.expect()
}

func TestOneDeadMasterIsOneOutage(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	s, changes := watched(t, cluster.URL(), ample)
	awaitUp(t, s)
	cluster[0].Kill()
	awaitDown(t, s)
	cluster[0].Restart()
	changes.expect("redisstore: ", "up")
	for i := range 20 {
		noError(t, try(s, numbered(i)))
	}
}
