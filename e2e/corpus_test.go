package e2e

import (
	"encoding/csv"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

const corpus = "../testdata/corpus"

// neverRefused is how many requests stand for "no limit" in admitted.tsv.
const neverRefused = 700

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func readTable(t *testing.T, name string) [][]string {
	t.Helper()
	reader := csv.NewReader(strings.NewReader(readFile(t, filepath.Join(corpus, name))))
	reader.Comma = '\t'
	rows, err := reader.ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return rows[1:]
}

func TestCorpusAdmits(t *testing.T) {
	t.Parallel()
	for _, row := range readTable(t, "admitted.tsv") {
		file, method, path := row[0], row[1], row[2]
		figure, atLeast := strings.CutSuffix(row[3], "+")
		want, _ := strconv.Atoi(figure)
		t.Run(file+" "+method+" "+path, func(t *testing.T) {
			t.Parallel()
			s := start(t, strings.ReplaceAll(readFile(t, filepath.Join(corpus, file)), `"127.0.0.1:23080"`, `"127.0.0.1:{$PORT}"`))
			// Some limits refill within a second, so a slow machine can admit more.
			// Too few is wrong at any speed.
			for deadline := time.Now().Add(patience); ; {
				got := admittedBeforeRefusal(s, method, path)
				if got == want || atLeast && got > want && got < neverRefused {
					return
				}
				if got < want || time.Now().After(deadline) {
					t.Fatalf("admitted %d, want %s", got, row[3])
				}
				for _, z := range s.zones() {
					s.act("reset", keyRequest{Zone: z.Name, All: true})
				}
			}
		})
	}
}

// admittedBeforeRefusal knows a refusal by its Retry-After, since some configs
// change its status.
func admittedBeforeRefusal(s *server, method, path string) int {
	c := s.client()
	for i := range neverRefused {
		if resp := c.do(method, path, ""); resp.header.Get("Retry-After") != "" || resp.status == http.StatusTooManyRequests {
			return i
		}
	}
	return neverRefused
}

func TestCorpusRefusesMistakes(t *testing.T) {
	t.Parallel()
	for _, row := range readTable(t, "refused.tsv") {
		t.Run(row[0], func(t *testing.T) {
			path, _ := filepath.Abs(filepath.Join(corpus, row[0]))
			_, err := newServer(t).caddy("validate", "--adapter", "caddyfile", "--config", path)
			if err == nil {
				t.Fatal("the config was accepted")
			}
			_, message, _ := strings.Cut(err.Error(), "parsing caddyfile tokens for 'rate_limit': ")
			cause, _, hasLine := strings.Cut(message, ", at "+path+":")
			if !hasLine || !strings.Contains(cause, row[1]) {
				t.Errorf("the error should give the line and name %q: %v", row[1], err)
			}
		})
	}
}
