package ratelimit

import "time"

// The newest quarter of a shard's keys are on probation, and are not evicted. So
// a newcomer is counted for a while, whatever else fills the table.
//
// Age is counted in generations. One ends when the shard has taken in a 32nd of
// its keys or of its share of the memory, so it follows the pace of any flood.
const (
	generations            = 32
	generationsOnProbation = generations / 4
)

// turnover is what a shard knows of its keys' coming and going.
type turnover struct {
	born            []uint8 // the generation of each entry
	generation      uint8
	byKeys, byBytes float32 // how far that generation has come, from 0 to 1
	lastEvicted     rank

	// The wall clock's last reading, the shard's time then, and a quota's period. They
	// are here since a shard without keys needs none.
	wallTime  time.Time
	wallRead  int64
	knownSpan knownSpan
}

// takeIn notes that the shard has taken in new keys and bytes.
func (s *shard) takeIn(keys int, bytes int64) {
	// A shard that is smaller than the others does not hurry its newcomers.
	shards := float32(len(s.table.shards))
	s.byKeys += generations * float32(keys) / max(float32(s.count), float32(s.table.keys.Load())/shards)
	s.byBytes += generations * float32(bytes) * shards / float32(s.table.maxBytes.Load())
	if passed := float32(int(max(s.byKeys, s.byBytes))); passed >= 1 {
		s.generation += uint8(min(passed, generationsOnProbation))
		s.byKeys, s.byBytes = max(s.byKeys-passed, 0), max(s.byBytes-passed, 0)
	}
}

// onProbation also holds for a few old keys, since generations wrap around. That
// only spares them for a moment.
func (s *shard) onProbation(position int) bool {
	return s.generation-s.born[position] < generationsOnProbation
}

func (s *shard) endProbation() {
	if s.turnover != nil {
		clear(s.born)
		s.generation = generationsOnProbation
	}
}
