package e2e

import (
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const answersDir = "../internal/meter/llm/testdata"

var answerTypes = map[string]string{".json": "application/json", ".sse": "text/event-stream", ".ndjson": "application/x-ndjson"}

// newModel returns an origin that also plays a language model, if the query has:
//
//	answer=file   with that file of answersDir
//	words=50      with that many events of one token each, and no usage
//	tokens=70     with a report of that many, after any words
//	model=large-1 with that name in the report
//	piece=3       flushed in pieces of that many bytes
//	stall=name    with a stall before the last piece or the report
//
// It compresses whenever the request allows that.
func newModel(t *testing.T) *origin {
	o := &origin{t: t, gates: map[string]chan struct{}{}}
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); query.Has("answer") || query.Has("words") || query.Has("tokens") {
			o.answerAsModel(w, r)
		} else {
			o.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		listening.CloseClientConnections()
		listening.Close()
	})
	o.addr = listening.Listener.Addr().String()
	return o
}

func (o *origin) answerAsModel(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	query := r.URL.Query()
	o.mu.Lock()
	o.arrivals = append(o.arrivals, arrival{id: query.Get("id")})
	o.mu.Unlock()

	words, _ := strconv.Atoi(query.Get("words"))
	pieces := slices.Repeat([][]byte{[]byte(`data: {"choices":[{"delta":{"content":" a"}}],"usage":null}` + "\n\n")}, words)
	pieces = append(pieces, fmt.Appendf(nil, "data: {\"model\":%q,\"usage\":{\"total_tokens\":%s}}\n\ndata: [DONE]\n\n",
		query.Get("model"), cmp.Or(query.Get("tokens"), "null")))
	w.Header().Set("Content-Type", answerTypes[".sse"])
	if name := query.Get("answer"); name != "" {
		body, _ := os.ReadFile(filepath.Join(answersDir, name))
		size, _ := strconv.Atoi(query.Get("piece"))
		pieces = slices.Collect(slices.Chunk(body, cmp.Or(size, len(body))))
		w.Header().Set("Content-Type", answerTypes[filepath.Ext(name)])
	}

	out, flush := io.Writer(w), func() error { return nil }
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		out, flush = zipped, zipped.Flush
	}
	for i, piece := range pieces {
		if i == len(pieces)-1 {
			o.stall(r)
		}
		_, _ = out.Write(piece)
		_ = flush()
		_ = http.NewResponseController(w).Flush()
	}
}

// used returns what a key has used of a zone.
func (s *server) used(zone, key string) int {
	s.t.Helper()
	body := fmt.Sprintf(`{"zone": %q, "key": %q}`, zone, key)
	return decode[struct{ Used int }](s.t, s.admin().do(http.MethodPost, "/rate_limit/inspect", body)).Used
}

// awaitUsed waits for a settlement, which can follow the last byte of a response.
func (s *server) awaitUsed(zone, key string, want int) {
	s.t.Helper()
	got := 0
	defer func() {
		if got != want {
			s.t.Logf("it has used %d", got)
		}
	}()
	eventually(s.t, fmt.Sprint(key, " to have used ", want, " of ", zone), func() bool {
		got = s.used(zone, key)
		return got == want
	})
}
