package ratelimit

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestEventLogBoundaries(t *testing.T) {
	var log EventLog
	at := time.Unix(1_700_000_000, 0)
	equal(t, "count of an empty log", log.Count("a", at), 0)
	equal(t, "purged from an empty log", log.Purge(at), 0)
	inParallel(50, func(int) { log.Record("a", at) })
	log.Record("b", at)
	equal(t, "count since that instant", log.Count("a", at), 50)
	equal(t, "count since just after", log.Count("a", at.Add(1)), 0)
	equal(t, "count since the zero time", log.Count("a", time.Time{}), 50)
	equal(t, "purged at that instant", log.Purge(at), 0)
	equal(t, "purged just after", log.Purge(at.Add(1)), 51)
	equal(t, "keys left", len(log.keys), 0)
}

func TestEventLogAgreesWithNaiveModel(t *testing.T) {
	type event struct {
		key string
		at  time.Time
	}
	forSeeds(t, 30, func(random *rand.Rand) {
		var log EventLog
		var model []event
		for step := range 500 {
			key, at := pick(random, "a", "b", ""), time.Unix(int64(step/3-random.IntN(8)), 0)
			past := at.Add(-time.Duration(random.IntN(60)) * time.Second)
			switch n := random.IntN(100); {
			case n == 0:
				log.Reset(key)
				model = slices.DeleteFunc(model, func(e event) bool { return e.key == key })
			case n < 4:
				before := len(model)
				model = slices.DeleteFunc(model, func(e event) bool { return e.at.Before(past) })
				equal(t, "purged", log.Purge(past), int64(before-len(model)))
			default:
				log.Record(key, at)
				model = append(model, event{key, at})
			}
			var want int64
			for _, e := range model {
				if e.key == key && !e.at.Before(past) {
					want++
				}
			}
			equal(t, "count", log.Count(key, past), want)
		}
	})
}
