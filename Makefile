# go-nvml's bindings name functions that NVML has deprecated, and gcc lists each one.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

TOOLS := sh deployments/tools.sh
FUZZTIME ?= 5m
PREFIX ?= $(HOME)/.local

.PHONY: build gpu-bundle install demo test test-all lint macos race vuln fuzz bench ptx

build:
	go build -o bin/benchd ./cmd/benchd

# For a Linux host with this machine's architecture, and a C library no older than its.
gpu-bundle:
	@test "$$(go env GOOS)/$$(go env CGO_ENABLED)" = linux/1 || { echo "NVML needs cgo: make the bundle on Linux, with a C compiler."; exit 1; }
	go build -trimpath -ldflags='-s -w' -o bin/benchd-stripped ./cmd/benchd
	sh deployments/gpu-bundle/pack.sh bin/benchd-stripped bin/benchd-gpu.tar.gz

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install bin/benchd "$(DESTDIR)$(PREFIX)/bin/benchd"

demo: build
	$(TOOLS) demo
	bin/benchd demo

test: lint
	go test -vet=off -timeout 14m ./...

# Tests with the tag "heavy" need a large download or a long build.
test-all: lint
	$(TOOLS) test-all
	go test -vet=off -tags heavy -timeout 30m ./...

# On a fresh machine the downloads and the first compilation each take a minute or more, so they overlap.
lint:
	$(TOOLS) test & installing=$$!; go vet -tags heavy ./...; vetted=$$?; wait $$installing && exit $$vetted
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	"$$($(TOOLS) dir)/golangci-lint/bin/golangci-lint" run
	bin="$$($(TOOLS) dir)/python-checkers/bin" && cd runners/cuda && \
		set -- . ../../kernels && "$$bin/ruff" check --no-cache --config pyproject.toml "$$@" && \
		"$$bin/ruff" format --no-cache --check "$$@" && "$$bin/mypy" --cache-dir=/dev/null "$$@"

macos:
	GOOS=darwin go vet ./cmd/...

race:
	$(TOOLS) test
	GOFLAGS="$$GOFLAGS -race" go test -timeout 90m ./...

# VULNDB may be a file:// URL of a folder of OSV reports, for a machine without the internet.
vuln:
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 $(if $(VULNDB),-db '$(VULNDB)') ./...

fuzz:
	grep -r --include='*_test.go' '^func Fuzz' . | sed -E 's|/[^/]*:func (Fuzz[A-Za-z]*).*| \1|' | while read -r package target; do \
		go test "$$package" -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x || exit 1; \
	done

bench:
	$(TOOLS) test
	go test -p 1 -timeout 60m -run '^$$' -bench . -benchtime 1x ./...

ptx:
	$(TOOLS) nvcc
	go test ./kernels -count 1 -run TestShippedPTX -update

include deployments/deployments.mk
