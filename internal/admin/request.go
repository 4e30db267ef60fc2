package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
)

const maxBody = 64 << 10

// A Request is the body of inspect, reset and ban. Keys travel in a body
// because Caddy logs the URL of every admin request.
type Request struct {
	Zone string `json:"zone"`
	Key  string `json:"key,omitempty"`
	All  bool   `json:"all,omitempty"` // reset only
	For  string `json:"for,omitempty"` // ban only

	banFor time.Duration
}

var shapes = map[string]string{
	InspectPath: `{"zone": "api", "key": "192.0.2.1"}`,
	ResetPath:   `{"zone": "api", "key": "192.0.2.1"} or {"zone": "api", "all": true}`,
	BanPath:     `{"zone": "api", "key": "192.0.2.1", "for": "1h"}`,
}

func readRequest(body io.Reader, path string) (Request, error) {
	req, err := decode(body)
	if err == nil {
		err = req.check(path)
	}
	if err != nil {
		return req, failure(http.StatusBadRequest, "%w; send %s", err, shapes[path])
	}
	return req, nil
}

// decode words its own errors, since those of package json quote the body.
func decode(body io.Reader) (req Request, err error) {
	data, err := io.ReadAll(io.LimitReader(body, maxBody+1))
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	switch {
	case err != nil:
		return req, err
	case len(data) > maxBody:
		return req, errors.New("the body is over 64 KiB")
	case !json.Valid(data):
		return req, errors.New("the body is not valid JSON")
	case caddy.StrictUnmarshalJSON(data, &req) != nil:
		return req, errors.New("the body has an unknown field, or one of the wrong type")
	}
	return req, nil
}

func (req *Request) check(path string) (err error) {
	switch {
	case req.Zone == "":
		return errors.New(`"zone" is missing`)
	case req.All && (path != ResetPath || req.Key != ""):
		return errors.New(`"all" is only for reset, in place of "key"`)
	case !req.All && req.Key == "":
		return errors.New(`"key" is missing`)
	case path != BanPath && req.For != "":
		return errors.New(`"for" is only for ban`)
	case path != BanPath:
		return nil
	}
	if req.banFor, err = caddy.ParseDuration(req.For); err != nil || req.banFor <= 0 || req.banFor > rate.Year {
		return errors.New(`"for" must be a duration above zero and up to a year`)
	}
	return nil
}
