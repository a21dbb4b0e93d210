# go-nvml's bindings name functions that NVML has deprecated, and gcc lists each one.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

TOOLS := sh deployments/tools.sh
PREFIX ?= $(HOME)/.local

.PHONY: build install demo test lint bench

build:
	go build -o bin/benchd ./cmd/benchd

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install bin/benchd "$(DESTDIR)$(PREFIX)/bin/benchd"

demo: build
	$(TOOLS) demo
	bin/benchd demo

test: lint
	go test -timeout 14m ./...

lint:
	$(TOOLS) test
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet ./...
	GOOS=darwin go vet ./cmd/...
	"$$($(TOOLS) dir)/golangci-lint/bin/golangci-lint" run

bench:
	$(TOOLS) test
	go test -p 1 -timeout 30m -run '^$$' -bench . -benchtime 1x ./...
