package filehash

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestAFileIsReadOnceUntilItChanges(t *testing.T) {
	dir, path, reads := t.TempDir(), filepath.Join(t.TempDir(), "model"), 0
	hash := func() string {
		// A new cache each time, as a new command has.
		cache := Cache{Dir: dir, Reading: func(context.Context, string, int64) (func(), error) { return func() { reads++ }, nil }}
		sum, err := cache.File(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	if err := os.WriteFile(path, []byte("abc"), 0o600); err != nil {
		t.Fatal(err)
	}
	const abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	if first, second := hash(), hash(); first != abc || second != abc || reads != 1 {
		t.Errorf("%s, then %s, in %d reads", first, second, reads)
	}
	// Neither the size nor the modification time gives this change away.
	info, _ := os.Stat(path)
	if os.WriteFile(path, []byte("abd"), 0o600) != nil || os.Chtimes(path, info.ModTime(), info.ModTime()) != nil || hash() == abc {
		t.Error("the old hash was returned")
	}
}

func TestABuildsHashCoversItsLibrariesAndNotItsPlace(t *testing.T) {
	dir := t.TempDir()
	cache := Cache{Dir: t.TempDir()}
	hashAfter := func(script, program, libraryPath string) string {
		cmd := exec.Command("sh", "-ec", `library() { echo "int $1(void) { return $2; }" | cc -shared -fPIC -x c - -o "$3"; }; `+script)
		cmd.Dir = dir
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		sum, err := cache.Program(t.Context(), filepath.Join(dir, program), libraryPath)
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	original := hashAfter(`mkdir -p a/bin a/lib other; library f 1 a/lib/libllama.so
		echo 'int f(void); int main(void) { return f(); }' | cc -x c - -La/lib -lllama -Wl,--enable-new-dtags,-rpath,'$ORIGIN/../lib' -o a/bin/bench`, "a/bin/bench", "")
	if copied := hashAfter("cp -r a b; cp -r a c", "b/bin/bench", ""); copied != original {
		t.Error("a copy has another hash")
	}
	for change, sum := range map[string]string{
		"a library":                   hashAfter("library f 2 b/lib/libllama.so", "b/bin/bench", ""),
		"a backend beside it":         hashAfter("library g 1 c/bin/libggml-cuda.so", "c/bin/bench", ""),
		"a library that is put first": hashAfter("library f 3 other/libllama.so", "a/bin/bench", filepath.Join(dir, "other")),
	} {
		if sum == original {
			t.Errorf("%s leaves the hash as it was", change)
		}
	}
}
