package redistest

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A Cluster is three masters that share the slots evenly.
type Cluster []*Server

// StartCluster returns a cluster that is ready.
func StartCluster(t testing.TB) Cluster {
	t.Helper()
	const slots = 16384
	c := make(Cluster, 3)
	for i := range c {
		bus := freePort(t)
		c[i] = Start(t, Options{Config: []string{"cluster-enabled yes", "cluster-port " + bus}})
		c[i].Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		c[i].Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/len(c)), strconv.Itoa((i+1)*slots/len(c)-1))
		for _, earlier := range c[:i] {
			earlier.Do("CLUSTER", "MEET", host, c[i].port(), bus)
		}
	}
	for _, s := range c {
		Await(t, "the cluster is ready", func() bool {
			return strings.Contains(s.Do("CLUSTER", "INFO")[0], "cluster_state:ok")
		})
	}
	return c
}

// URL names every master.
func (c Cluster) URL() string {
	return fmt.Sprintf("%s?addr=%s&addr=%s", c[0].URL(), c[1].Addr, c[2].Addr)
}

// The passwords of a [Sentinel] group.
const (
	DataPassword     = "data-secret"
	SentinelPassword = "sentinel-secret"
)

const masterSet = "limits"

// A Sentinel is a master, its replica, and the sentinel that promotes the
// replica once the master has been silent for a second.
type Sentinel struct {
	Master, Replica, Sentinel *Server
}

// StartSentinel returns a group that is ready to fail over.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	auth := "masterauth " + DataPassword
	g := &Sentinel{Master: Start(t, Options{Password: DataPassword, Config: []string{auth}})}
	master := host + " " + g.Master.port()
	g.Replica = Start(t, Options{Password: DataPassword, Config: []string{auth, "replicaof " + master}})
	g.AwaitReplica()

	g.Sentinel = New(t, Options{Password: SentinelPassword, Config: []string{
		"sentinel monitor " + masterSet + " " + master + " 1",
		"sentinel auth-pass " + masterSet + " " + DataPassword,
		"sentinel down-after-milliseconds " + masterSet + " 1000",
		"sentinel failover-timeout " + masterSet + " 3000",
	}})
	g.Sentinel.sentinel = true
	g.Sentinel.Restart()
	Await(t, "the sentinel knows the replica", func() bool {
		return slices.Contains(g.Sentinel.Do("SENTINEL", "REPLICAS", masterSet), "ok")
	})
	return g
}

// AwaitReplica waits until the replica has all that the master has written.
func (g *Sentinel) AwaitReplica() {
	t := g.Master.t
	t.Helper()
	Await(t, "the replica has caught up", func() bool {
		return g.Replica.Info("master_link_status") == "up" &&
			g.Replica.Info("slave_repl_offset") == g.Master.Info("master_repl_offset")
	})
}

// URL names the sentinel, with both passwords.
func (g *Sentinel) URL() string {
	query := url.Values{"master_set": {masterSet}, "sentinel_password": {SentinelPassword}}
	return fmt.Sprintf("redis://:%s@%s?%s", DataPassword, g.Sentinel.Addr, query.Encode())
}
