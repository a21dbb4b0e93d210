package main

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/benchd-dev/benchd/"

// layers go from the top down. A package may import its own layer and those below.
var layers = []string{"cmd", "orchestrator", "runners", "kernels", "receipts", "migrations"}

// barred names, for a folder, what it must not reach even indirectly.
var barred = map[string][]string{
	"runners":        {module + "receipts/store", module + "receipts/localdb", "github.com/jackc/"},
	"kernels":        {module + "receipts/store", "github.com/jackc/"},
	"receipts/stats": {module + "receipts/store", "net", "database/sql"},
	"cmd/benchd":     {"testing"},
}

// The planner and the sweep's reader reach a runner only through runners.Kind.
var (
	knowNoRunner = []string{module + "orchestrator", module + "orchestrator/sweep"}
	// sharedByRunners are the packages of runners/ that are none.
	sharedByRunners = []string{"filehash", "gguf", "gpuname", "llama", "lru", "models", "process"}
)

// owners maps each folder to the tables and functions of benchd_private that only it may name.
var owners = map[string][]string{
	"orchestrator/queue":      {"daemons", "current_daemons", "live_daemons", "jobs", "ticks", "river_job"},
	"orchestrator/tracking":   {"alerts", "alert_series", "alert_events", "deliveries", "bisections"},
	"orchestrator/web/access": {"tokens"},
}

func TestTablesAreQueriedByTheirOwnersAlone(t *testing.T) {
	t.Parallel()
	found, err := exec.Command("grep", "-roE", "--include=*.go", "--exclude=*_test.go", `benchd_private\.[a-z_]+`, "../../cmd", "../../orchestrator", "../../receipts").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(found)) {
		file, table, _ := strings.Cut(strings.TrimSpace(line), ":benchd_private.")
		owner, folder := "receipts/store", strings.TrimPrefix(filepath.Dir(file), "../../")
		for other, tables := range owners {
			if slices.Contains(tables, table) {
				owner = other
			}
		}
		if folder != owner && folder != owner+"/backup" {
			t.Errorf("%s names %s, which belongs to %s", file, table, owner)
		}
	}
}

func TestImportsPointOneWay(t *testing.T) {
	t.Parallel()
	listing, err := exec.Command("go", "list", "-buildvcs=false", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	if err != nil || !strings.Contains(string(listing), module+"receipts ") {
		t.Fatalf("%v: %s", err, listing)
	}
	layerOf := func(path string) int {
		top, _, _ := strings.Cut(strings.TrimPrefix(path, module), "/")
		return slices.Index(layers, top)
	}
	within := func(path, folder string) bool {
		return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
	}
	for line := range strings.Lines(string(listing)) {
		path, dependencies := strings.Fields(line)[0], strings.Fields(line)[1:]
		if within(path, module+"deployments") {
			continue // it has only tests
		}
		if layerOf(path) < 0 {
			t.Errorf("%s is in no layer", path)
		}
		for _, dependency := range dependencies {
			own := strings.HasPrefix(dependency, module)
			if own && layerOf(dependency) < layerOf(path) {
				t.Errorf("%s imports %s, which is above it", path, dependency)
			}
			if path == module+"receipts" && strings.Contains(strings.Split(dependency, "/")[0], ".") {
				t.Errorf("the public package imports %s, and may use only the standard library", dependency)
			}
			if inner, ok := strings.CutPrefix(dependency, module+"runners/"); ok && slices.Contains(knowNoRunner, path) && !slices.Contains(sharedByRunners, strings.Split(inner, "/")[0]) {
				t.Errorf("%s reaches the runner %s", path, inner)
			}
			for folder, targets := range barred {
				if within(path, module+folder) && slices.ContainsFunc(targets, func(target string) bool { return within(dependency, target) }) {
					t.Errorf("%s reaches %s", path, dependency)
				}
			}
		}
	}
}
