MODULE := github.com/caddyratelimit/caddy-ratelimit
CADDY_VERSION := v2.11.9
OLDEST_CADDY := $(shell sed -n 's|.*caddyserver/caddy/v2 ||p' go.mod)
# The other versions of Caddy that "make installs" builds.
CADDY_VERSIONS := $(OLDEST_CADDY)
XCADDY_VERSION := v0.4.5
GOLANGCI_LINT_VERSION := v2.15.0

XCADDY := bin/tools/xcaddy-$(XCADDY_VERSION)/xcaddy
GOLANGCI_LINT := bin/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
SOURCES := go.mod go.sum $(wildcard *.go) $(shell find internal ratelimit -type f ! -path '*/testdata/*')
# Reloads, waiting, fleets and the soak. "make test RACE_TESTS=." takes every test.
RACE_TESTS := Reload|Patch|Rejected|WhileServing|Wait|Held|Concurrent|CapacityIsShared|RequestsEnd|Fleet|Distributed|Node|Outage|Streams|Soak
# Long computations, mostly on one goroutine, which would take minutes with the race detector.
LONG_TESTS := Agree|FullTable|FloodFrees|FloodMakes|MemoryIsBounded|Suggest|ManyZones|ItsOwnLimit|ChargedExactly
LONG_PACKAGES = $(sort $(dir $(shell grep -rlE --include='*_test.go' '^func [A-Za-z]*($(LONG_TESTS))' ./ratelimit ./internal)))
# Go's test cache cannot tell when the Caddy that a test builds has changed. "make lint"
# runs vet, which here would go through all of Caddy again for each kind of build.
GO_TEST := go test -count=1 -vet=off -timeout 30m
FUZZ_TIME := 2m
BASE := aad32c1
DIST := dist
DIST_TARGETS := linux_amd64 linux_arm64 darwin_amd64 darwin_arm64 windows_amd64 windows_arm64

# On macOS xcaddy works in this folder, where it must not see go.work.
BUILD_CADDY := GOWORK=off $(XCADDY) build $(CADDY_VERSION) --with $(MODULE)@v0.0.0=.
# With xcaddy's settings, Go compiles Caddy once for both a build and a test.
AS_XCADDY := GOWORK=off CGO_ENABLED=0 GOFLAGS="$(shell go env GOFLAGS) -trimpath -tags=nobadger,nomysql,nopgx"

.PHONY: run build dist test lint cross oldest installs apps bench flood compare soak fuzz

run: bin/caddy
	bin/caddy run --config Caddyfile.example --adapter caddyfile

build: bin/caddy

bin/caddy: $(XCADDY) $(SOURCES)
	$(BUILD_CADDY) --output $@

# Writes an archive for each platform to dist, and their checksums.
dist: $(XCADDY)
	mkdir -p $(DIST) && rm -rf $(DIST)/caddy-ratelimit_*
	set -e; for target in $(DIST_TARGETS); do \
		name=caddy-ratelimit_$(CADDY_VERSION:v%=%)_$$target; \
		case $$target in \
		windows_*) program=caddy.exe; pack="zip -qr $$name.zip" ;; \
		*) program=caddy; pack="tar -czf $$name.tar.gz" ;; \
		esac; \
		mkdir $(DIST)/$$name; \
		cp -R README.md Caddyfile.example docs $(DIST)/$$name; \
		GOOS=$${target%_*} GOARCH=$${target#*_} $(BUILD_CADDY) --output $(DIST)/$$name/$$program; \
		(cd $(DIST) && $$pack $$name && rm -r $$name); \
	done
	cd $(DIST) && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) caddy-ratelimit_* >SHA256SUMS

# The race detector makes tests several times slower. The library and the internal
# packages have it, except for LONG_TESTS. So has the Caddy of the end-to-end tests whose
# names match RACE_TESTS. The simulations of capacity are built only without it.
test:
	RACE_TESTS='$(RACE_TESTS)' $(GO_TEST) -parallel 8 ./e2e/... ./ratelimit/capacity/... ./release .
	$(GO_TEST) -race -parallel 6 -skip '$(LONG_TESTS)' ./ratelimit/... ./internal/...
	$(GO_TEST) -run '$(LONG_TESTS)' $(LONG_PACKAGES)
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null || \
		echo "Skipped the tests that need Redis: there is no redis-server or valkey-server on PATH."
	@for program in chromium firefox-esr nginx varnishd; do \
		command -v $$program >/dev/null || echo "Skipped the tests that need $$program: it is not on PATH."; \
	done

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run ./...
	cd bench && ../$(GOLANGCI_LINT) run ./...
	cd bench/flood && GOWORK=off ../../$(GOLANGCI_LINT) run ./...

# Caddy takes minutes to compile for a platform. So the plugin is built only for the
# one that is least like ours, without optimizing, and the library for two more. With
# ours, these hold each system and each processor that "make dist" builds for.
cross:
	GOOS=windows GOARCH=386 go build -gcflags='all=-N -l -dwarf=false' .
	GOOS=darwin GOARCH=arm64 go build ./ratelimit/...
	GOOS=linux GOARCH=386 $(GO_TEST) ./ratelimit

# Checks what was released, on the oldest Caddy.
oldest:
	$(AS_XCADDY) $(GO_TEST) ./release

# Builds Caddy in each way that docs/installing.md gives, and checks that it limits.
installs: bin/caddy
	XCADDY="$(CURDIR)/$(XCADDY)" CADDY_VERSION=$(CADDY_VERSION) CADDY_VERSIONS="$(CADDY_VERSIONS)" \
		$(GO_TEST) -tags installs -run Install ./e2e

# Runs recipes before real applications. e2e/applications_test.go says what to install.
apps:
	$(GO_TEST) -tags apps -v -run '^TestReal' ./e2e

# OTHER is the path of another Caddy binary to compare with.
bench: bin/caddy
	cd bench && go run ./report && go run ./load -other "$(abspath $(OTHER))"

# Prints the tables of floods in docs/performance.md, and draws the README's plot.
flood: bin/caddy
	cd bench/flood && GOWORK=off go run . -plot ../../docs/flood.svg

# Times the library and the handler against the commit BASE, so it needs git history.
compare: bin/bench-$(BASE)
	cd bench && go test -c -o ../bin/bench-now . && go run ./compare -before ../$< -after ../bin/bench-now

bin/bench-$(BASE):
	mkdir -p bin && source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && \
		git archive $(BASE) | tar -x -C "$$source" && go test -C "$$source/bench" -c -o "$(CURDIR)/$@" .

soak:
	go test -race -count=1 -v -timeout 20m -run Soak ./e2e -soak 10m

fuzz:
	for package in $$(go list ./... | grep -v /e2e); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZ_TIME) $$package || exit; \
		done; \
	done

$(XCADDY):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/caddyserver/xcaddy/cmd/xcaddy@$(XCADDY_VERSION)

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
