package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
)

const (
	redisDown = "redis is unavailable"
	redisBack = "redis is back"

	outageZones = `
rate_limit /limited 1r/d burst 6 key {query.key} name limited distributed
rate_limit /watched 1r/d monitor distributed
respond ok`
)

// An outageFleet has a node for each on_error: local, allow and refuse.
type outageFleet struct {
	fleet
	t    *testing.T
	keys int
}

// newKey returns a path whose key has not been used.
func (f *outageFleet) newKey() string {
	f.keys++
	return "/limited?key=" + strconv.Itoa(f.keys)
}

func (f *outageFleet) expectShared() {
	f.t.Helper()
	f.expect(f.newKey(), 200, 200, 200, 200, 200, 200, 429, 429, 429)
}

// expectOutage sends requests until each node has logged its n-th outage.
func (f *outageFleet) expectOutage(n int, cause string) {
	f.t.Helper()
	for i, node := range f.nodes {
		eventually(f.t, "the outage to be logged", func() bool {
			f.clients[i].get(f.newKey())
			return len(node.logs(redisDown)) >= n
		})
		if got := node.logs(redisDown)[n-1].text("error"); !strings.Contains(got, cause) {
			f.t.Errorf("the cause is %q, want %q", got, cause)
		}
	}
	path := f.newKey()
	f.clients[0].expectAdmitted(path, 2)
	f.clients[1].expect(path, 200, 200, 200, 200, 200, 200, 200, 200)
	if resp := f.clients[2].expect(path, 503); resp.header.Get("Retry-After") == "" {
		f.t.Error("the 503 has no Retry-After")
	}
	f.expect("/watched", 200, 200, 200)
	f.expect("/unlimited", 200, 200, 200)
	f.nodes[0].admin().expect("/rate_limit/top?zone=limited", http.StatusServiceUnavailable)
}

func (f *outageFleet) expectRecovery(n int) {
	f.t.Helper()
	for _, node := range f.nodes {
		eventually(f.t, "the recovery to be logged", func() bool { return len(node.logs(redisBack)) >= n })
	}
	f.expectShared()
	for _, node := range f.nodes {
		if down, back := len(node.logs(redisDown)), len(node.logs(redisBack)); down != n || back != n {
			f.t.Fatalf("%d outages were logged %d times, and their end %d times", n, down, back)
		}
	}
}

func TestFleetOutages(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second // long enough to tell from a slow machine
	redis := redistest.New(t, redistest.Options{Password: "hunter2"})
	config := func(mode string) string {
		return fleetConfig(fmt.Sprintf("timeout %v\nnodes 3\non_error %s", timeout, mode), outageZones)
	}
	f := &outageFleet{t: t, fleet: startFleet(t, redis.URL(), config("local"), config("allow"), config("refuse"))}

	f.expectOutage(1, "refused")
	redis.Restart()
	f.expectRecovery(1)

	redis.Do("SCRIPT", "FLUSH")
	f.expectRecovery(1)

	redis.Freeze()
	path, began := f.newKey(), time.Now()
	f.expectFlood(path, map[int]int{200: 2 + 300, 429: 298, 503: 300})
	// Each of the 60 workers sent 15 requests in a row.
	if took := time.Since(began); took > 7*timeout {
		t.Errorf("requests went on waiting for a frozen server, for %v in all", took)
	}
	f.expectOutage(2, "no answer within 2s")
	redis.Thaw()
	f.expectRecovery(2)

	redis.Do("CONFIG", "SET", "maxmemory", "1")
	f.expectOutage(3, "OOM")
	redis.Do("CONFIG", "SET", "maxmemory", "0")
	f.expectRecovery(3)

	path = f.newKey()
	f.expect(path, 200, 200, 200, 200, 200, 200)
	redis.Kill()
	f.expectOutage(4, "redisstore: ")
	redis.Restart()
	f.expectRecovery(4)
	f.expect(path, 200, 200, 200, 200, 200, 200, 429) // it came back empty

	for _, node := range f.nodes {
		if node.metric(`caddy_rate_limit_redis_errors_total{zone="limited"}`) < 4 {
			t.Error("the errors are not in the metrics")
		}
		if strings.Contains(node.output.String(), "hunter2") {
			t.Error("the password is in the log")
		}
	}
}

const threeADay = "rate_limit 1r/d burst 3 name z distributed\nrespond ok"

func TestFleetOverTLS(t *testing.T) {
	t.Parallel()
	redis, config := redistest.Start(t, redistest.Options{TLS: true, Password: "hunter2/@"}), fleetConfig("", threeADay)
	startFleet(t, redis.URL(), config).expect("/", 200, 200)

	wrong := start(t, config, "REDIS_URL="+strings.Replace(redis.URL(), "%40", "", 1))
	wrong.client().expect("/", 503)
	if got := wrong.awaitLog(redisDown).text("error"); !strings.Contains(got, "WRONGPASS") || strings.Contains(wrong.output.String(), "hunter2") {
		t.Errorf("a wrong password is logged as %q", got)
	}
	startFleet(t, redis.URL(), config).expect("/", 200, 429)
}

func TestFleetSentinelFailover(t *testing.T) {
	t.Parallel()
	group, config := redistest.StartSentinel(t), fleetConfig("", threeADay)
	f := startFleet(t, group.URL(), config, config)
	f.expect("/", 200, 200)
	group.AwaitReplica()
	group.Master.Kill()
	for _, node := range f.nodes {
		other := node.clientAt("127.0.0.2")
		eventually(t, "the replica to take over", func() bool { return other.get("/").status == http.StatusOK })
	}
	f.expect("/", 200, 429, 429)
}

func TestFleetConnections(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	// connections counts those that came since it was last called, but for its own.
	connections := func() int {
		n, _ := strconv.Atoi(redis.Info("total_connections_received"))
		redis.Do("CONFIG", "RESETSTAT")
		return n - 1
	}
	connections()

	node := newServer(t, "REDIS_URL="+redis.URL())
	if _, err := node.caddy("validate", "--config", node.write(fleetConfig("", threeADay))); err != nil {
		t.Fatal(err)
	}
	if n := connections(); n != 0 {
		t.Errorf("caddy validate made %d connections", n)
	}

	node.run(fleetConfig("", threeADay))
	node.client().expectAdmitted("/", 3)
	connections()
	node.reload(fleetConfig("timeout 30s\non_error allow", strings.Replace(threeADay, "burst 3", "burst 5", 1)))
	node.client().expectAdmitted("/", 2)
	if n := connections(); n != 0 {
		t.Errorf("a reload made %d connections", n)
	}

	node.reload(fleetConfig("timeout 30s\non_error refuse\nprefix {env.PORT}:", threeADay))
	node.client().expectAdmitted("/", 3)
	node.reload(site("respond ok"))
	eventually(t, "the connections to close", func() bool { return redis.Info("connected_clients") == "1" })
	if lines := node.logs(redisDown); len(lines) > 0 {
		t.Errorf("an outage was logged: %s", lines[0].text("error"))
	}
}
