package builds

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/runners/filehash"
)

// build makes a program that prints its library's version, over the last one.
func build(t *testing.T, dir string, version int, linkFlags string) string {
	t.Helper()
	cc := exec.Command("sh", "-ec", fmt.Sprintf(`mkdir -p bin lib
		echo 'int version(void) { return %d; }' | cc -shared -fPIC -x c - -o new.so && cat new.so >lib/libversion.so
		echo '#include <stdio.h>
		int version(void); int main(void) { printf("%%d", version()); }' | cc -x c - -o bin/bench -Llib -lversion %s`, version, linkFlags))
	cc.Dir = dir
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return filepath.Join(dir, "bin/bench")
}

func newShelf(t *testing.T) Copies {
	return Copies{Dir: t.TempDir(), Sweep: "/nightly.yaml", Limit: 1 << 30, Hashes: &filehash.Cache{Dir: t.TempDir()}}
}

func TestACopyRunsWithItsOwnLibrariesOrIsRefused(t *testing.T) {
	for flags, refusal := range map[string]string{
		`'-Wl,-rpath,$ORIGIN/../lib'`:               "",
		`-Wl,--enable-new-dtags,-rpath,"$PWD/lib"`:  "",
		`-Wl,--disable-new-dtags,-rpath,"$PWD/lib"`: "link it with $ORIGIN",
	} {
		dir, copies := t.TempDir(), newShelf(t)
		made, err := copies.Keep(t.Context(), build(t, dir, 1, flags), "")
		if refusal != "" && err != nil && strings.Contains(err.Error(), refusal) {
			continue
		}
		if err != nil || refusal != "" {
			t.Fatalf("with %s: %v", flags, err)
		}
		build(t, dir, 2, flags)
		found, _ := copies.Find(made.Hash[:12])
		run := exec.Command(found.Program)
		run.Env = found.Env()
		if output, err := run.CombinedOutput(); string(output) != "1" {
			t.Errorf("with %s the copy prints %q (%v)", flags, output, err)
		}
		if copies.Sweep = "/other.yaml"; func() bool { _, ok := copies.Find(made.Hash); return ok }() {
			t.Error("another sweep finds the copy")
		}
	}
}

func TestTheLeastRecentlyUsedCopiesGiveWay(t *testing.T) {
	copies, program := newShelf(t), filepath.Join(t.TempDir(), "bench")
	copies.Limit = 250
	var hashes []string
	keep := func(size int) error {
		if err := os.WriteFile(program, fmt.Appendf(nil, "%*d", size, len(hashes)), 0o700); err != nil {
			t.Fatal(err)
		}
		made, err := copies.Keep(t.Context(), program, "")
		hashes = append(hashes, made.Hash)
		return err
	}
	for range 3 {
		if err := keep(100); err != nil {
			t.Fatal(err)
		}
		copies.Find(hashes[0])
	}
	if err := keep(300); err == nil || !strings.Contains(err.Error(), "BENCHD_KEEP_GB") {
		t.Errorf("a build above the limit gives %v", err)
	}
	for i, want := range []bool{true, false, true} {
		if _, found := copies.Find(hashes[i]); found != want {
			t.Errorf("build %d is kept: %t", i, found)
		}
	}
	if size := removeUnlinked(copies.Dir); size != 200 {
		t.Errorf("the copies take %d bytes", size)
	}
}
