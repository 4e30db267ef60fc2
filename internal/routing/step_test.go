package routing

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func TestLookingAheadAllocatesNothing(t *testing.T) {
	post := &caddyhttp.Route{MatcherSets: caddyhttp.MatcherSets{{caddyhttp.MatchMethod{http.MethodPost}}}}
	last := &Step[int]{directive: 3}
	first := &Step[int]{directive: 1, then: &Step[int]{route: post, then: &Step[int]{directive: 2, then: last}, otherwise: last}}
	for method, want := range map[string]int{http.MethodGet: 13, http.MethodPost: 123} {
		r, got := httptest.NewRequest(method, "/", nil), 0
		allocations := testing.AllocsPerRun(10, func() {
			got = 0
			for directive := range first.Directives(r) {
				got = got*10 + directive
			}
		})
		if got != want || allocations != 0 {
			t.Errorf("%s: the directives %d with %v allocations, want %d with none", method, got, allocations, want)
		}
	}
}
