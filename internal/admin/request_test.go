package admin

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
)

func FuzzReadRequest(f *testing.F) {
	for _, shape := range shapes {
		for example := range strings.SplitSeq(shape, " or ") {
			f.Add(example)
		}
	}
	f.Add("\uFEFF" + `{"zone": "z", "key": "k", "for": "1.5d"}`)
	f.Fuzz(func(t *testing.T, body string) {
		for path := range shapes {
			req, err := readRequest(strings.NewReader(body), path)
			if failure, _ := errors.AsType[caddy.APIError](err); err != nil && failure.HTTPStatus != http.StatusBadRequest {
				t.Errorf("%s: %v is no 400", path, err)
			}
			if err == nil && (req.Zone == "" || req.All == (req.Key != "") || (req.banFor > 0) != (path == BanPath)) {
				t.Errorf("%s accepted %+v", path, req)
			}
		}
	})
}
