package dashboard

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// maxZones bounds the size of an answer, and the zones that it has listed.
const maxZones = 20

// A snapshot is one answer to the page. Counts are totals, which the page turns
// into rates.
type snapshot struct {
	Time     int64      `json:"time"` // in milliseconds, on a clock that never steps back
	Totals   totals     `json:"totals"`
	Matching int        `json:"matching"` // zones, of which some may be left out
	Zones    []zoneView `json:"zones"`
}

type totals struct {
	Zones       int   `json:"zones"`
	Allowed     int64 `json:"allowed"`
	Refused     int64 `json:"refused"`
	Keys        int64 `json:"keys"`
	MemoryBytes int64 `json:"memory_bytes"`
}

type zoneView struct {
	ID string `json:"id"` // tells apart the zones of one name
	zone.Summary
	Listing *listing `json:"listing"` // nil until the first scan is done
}

var processStart = time.Now()

// snapshot shows the zones whose names hold the filter. If those are too many,
// it shows the ones that have refused most.
func (h *Handler) snapshot(set *zone.Set, filter string) snapshot {
	zones, summaries := set.Zones(), set.Summaries()
	s := snapshot{Time: time.Since(processStart).Milliseconds(), Totals: totals{Zones: len(zones)}, Zones: []zoneView{}}
	var shown []int
	filter = strings.ToLower(filter)
	for i := range summaries {
		z, t := &summaries[i], &s.Totals
		t.Allowed, t.Refused, t.Keys, t.MemoryBytes = t.Allowed+z.Allowed, t.Refused+z.Refused, t.Keys+z.Keys, t.MemoryBytes+z.MemoryBytes
		if filter == "" || strings.Contains(strings.ToLower(z.Name), filter) {
			shown = append(shown, i)
		}
	}
	if s.Matching = len(shown); len(shown) > maxZones {
		slices.SortFunc(shown, func(i, j int) int {
			a, b := &summaries[i], &summaries[j]
			return cmp.Or(cmp.Compare(b.Refused+b.WouldRefuse, a.Refused+a.WouldRefuse), cmp.Compare(b.Requests, a.Requests), cmp.Compare(i, j))
		})
		shown = shown[:maxZones]
	}
	slices.SortFunc(shown, func(i, j int) int { return cmp.Or(cmp.Compare(zones[i].Name, zones[j].Name), cmp.Compare(i, j)) })

	listerOf := func(i int) *lister {
		if summaries[i].Distributed {
			return h.shared
		}
		return h.local
	}
	for _, i := range shown {
		listerOf(i).want(zones[i])
	}
	refresh(h.local, h.shared)
	for _, i := range shown {
		z := zones[i]
		id := strconv.Itoa(slices.Index(set.Named(z.Name), z)) + " " + z.Name
		s.Zones = append(s.Zones, zoneView{id, summaries[i], listerOf(i).latest(z)})
	}
	return s
}
