MODULE := github.com/caddyratelimit/caddy-ratelimit
CADDY_VERSION := v2.11.9
XCADDY_VERSION := v0.4.5
GOLANGCI_LINT_VERSION := v2.15.0

XCADDY := bin/tools/xcaddy-$(XCADDY_VERSION)/xcaddy
GOLANGCI_LINT := bin/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
SOURCES := go.mod go.sum $(wildcard *.go) $(shell find internal ratelimit -type f)

.PHONY: run build test lint cross bench load soak fuzz

run: bin/caddy
	bin/caddy run --config Caddyfile.example --adapter caddyfile

build: bin/caddy

bin/caddy: $(XCADDY) $(SOURCES)
	$(XCADDY) build $(CADDY_VERSION) --with $(MODULE)@v0.0.0=. --output $@

test:
	go test -race -timeout 20m ./...
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null || \
		echo "Skipped the Redis tests: there is no redis-server or valkey-server on PATH."
	@command -v chromium >/dev/null || echo "Skipped the browser tests: there is no chromium on PATH."

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run ./...
	cd bench && ../$(GOLANGCI_LINT) run ./...

$(XCADDY):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/caddyserver/xcaddy/cmd/xcaddy@$(XCADDY_VERSION)

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
