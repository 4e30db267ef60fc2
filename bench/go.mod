module github.com/caddyratelimit/caddy-ratelimit/bench

go 1.26.0

require github.com/caddyratelimit/caddy-ratelimit v0.0.0

require (
	github.com/benbjohnson/clock v1.3.0 // indirect
	github.com/hashicorp/golang-lru v0.5.4 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	github.com/sethvargo/go-limiter v1.2.0 // indirect
	github.com/throttled/throttled/v2 v2.15.0 // indirect
	github.com/ulule/limiter/v3 v3.11.2 // indirect
	go.uber.org/ratelimit v0.3.1 // indirect
	golang.org/x/time v0.16.0 // indirect
)

replace github.com/caddyratelimit/caddy-ratelimit => ..
