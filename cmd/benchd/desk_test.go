package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store/storetest"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

// These tests use the built program as a user does, with real Postgres and llama.cpp.

var (
	// shared holds the program, and the caches that every test's home links to.
	shared string
	binary string
)

func TestMain(m *testing.M) {
	os.Exit(func() int {
		var err error
		if shared, err = os.MkdirTemp("", "benchd-cli-"); err != nil {
			panic(err)
		}
		defer os.RemoveAll(shared)
		binary = filepath.Join(shared, "benchd")
		if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, ".").CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%v\n%s", err, output))
		}
		if err := os.Mkdir(filepath.Join(shared, "cache"), 0o700); err != nil {
			panic(err)
		}
		return storetest.Main(m)
	}())
}

// llama returns the folder of a build's programs.
func llama(t testing.TB, build string) string {
	t.Helper()
	for _, dir := range userdirs.ToolDirs("llama.cpp-" + build) {
		if _, err := os.Stat(filepath.Join(dir, "llama-bench")); err == nil {
			return dir
		}
	}
	t.Fatalf(`llama.cpp %s is not installed; run "make test"`, build)
	return ""
}

// A desk is one user's folder, home, database and device locks.
type desk struct {
	t        testing.TB
	dir, url string
	env      []string
}

func newDesk(t testing.TB) *desk {
	t.Helper()
	d := &desk{t: t, dir: t.TempDir(), url: storetest.MigratedURL(t)}
	home := t.TempDir()
	if err := os.Symlink(filepath.Join(shared, "cache"), filepath.Join(home, "cache")); err != nil {
		t.Fatal(err)
	}
	d.env = []string{
		"PATH=" + shared + ":" + llama(t, "9222") + ":" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "TZ=UTC",
		"BENCHD_TOOLS=" + os.Getenv("BENCHD_TOOLS"), "BENCHD_PG_BIN=" + os.Getenv("BENCHD_PG_BIN"),
		"BENCHD_HOME=" + home, "BENCHD_DB=" + d.url, "BENCHD_LOCK_DIR=" + t.TempDir(),
		// On a machine with real GPUs, the tests leave them alone.
		"CUDA_VISIBLE_DEVICES=", "GGML_VK_VISIBLE_DEVICES=",
	}
	return d
}

// with returns the desk with more variables. A bare name removes one.
func (d *desk) with(variables ...string) *desk {
	changed := *d
	for _, variable := range variables {
		name, _, hasValue := strings.Cut(variable, "=")
		changed.env = slices.DeleteFunc(slices.Clone(changed.env), func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if hasValue {
			changed.env = append(changed.env, variable)
		}
	}
	return &changed
}

func (d *desk) withGPUs(old bool, gpus ...nvmltest.GPU) (*desk, *nvmltest.Driver) {
	driver := nvmltest.New(d.t, old, gpus...)
	return d.with("LD_LIBRARY_PATH="+driver.Dir, "NVML="+driver.Dir, "CUDA_VISIBLE_DEVICES"), driver
}

// write makes an executable file, and returns its path.
func (d *desk) write(name, content string) string {
	d.t.Helper()
	path := filepath.Join(d.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		d.t.Fatal(err)
	}
	// A fork in another test would otherwise hold the file open, and running it would fail.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path+".new", []byte(content), 0o755); err != nil {
		d.t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		d.t.Fatal(err)
	}
	return path
}

// read returns "" for a file that does not exist.
func (d *desk) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(d.dir, name))
	return string(content)
}

type buffer struct {
	mutex   sync.Mutex
	content bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.content.Write(p)
}

func (b *buffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.content.String()
}

type running struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

func (d *desk) spawn(program string, args ...string) *running {
	d.t.Helper()
	r := &running{t: d.t, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	r.cmd.Dir, r.cmd.Env, r.cmd.Stdout, r.cmd.Stderr = d.dir, d.env, &r.stdout, &r.stderr
	if err := r.cmd.Start(); err != nil {
		d.t.Fatal(err)
	}
	go func() {
		_ = r.cmd.Wait()
		close(r.exited)
	}()
	d.t.Cleanup(func() {
		// The race detector changes only the exit status, which a killed daemon does not have.
		if said := r.signal(syscall.SIGKILL).wait(-1).stderr.String(); strings.Contains(said, "WARNING: DATA RACE") {
			d.t.Errorf("%q has a data race:\n%s", r.cmd.Args, said)
		}
	})
	return r
}

func (d *desk) start(args ...string) *running { d.t.Helper(); return d.spawn(binary, args...) }

func (r *running) signal(signal os.Signal) *running {
	_ = r.cmd.Process.Signal(signal) // it may have ended
	return r
}

// wait checks the exit status, unless that is given as -1.
func (r *running) wait(status int) *running {
	r.t.Helper()
	select {
	case <-r.exited:
	case <-time.After(5 * time.Minute):
		r.t.Fatalf("%q does not end\n%s", r.cmd.Args, r.stderr.String())
	}
	if got := r.cmd.ProcessState.ExitCode(); status >= 0 && got != status {
		r.t.Fatalf("%q exited with %d, want %d\n%s\n%s", r.cmd.Args[1:], got, status, r.stdout.String(), r.stderr.String())
	}
	return r
}

func (d *desk) run(status int, args ...string) *running {
	d.t.Helper()
	return d.start(args...).wait(status)
}

func (d *desk) shell(script string) string {
	d.t.Helper()
	return d.spawn("sh", "-ec", script).wait(0).stdout.String()
}

// says checks that each part is in the output or the messages.
func (r *running) says(parts ...string) *running {
	r.t.Helper()
	all := r.stdout.String() + r.stderr.String()
	for _, part := range parts {
		if !strings.Contains(all, part) {
			r.t.Errorf("%q does not say %q:\n%s", r.cmd.Args[1:], part, all)
		}
	}
	return r
}

func decode[T any](r *running) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout.String()), &value); err != nil {
		r.t.Fatalf("%q: %v\n%s", r.cmd.Args[1:], err, r.stdout.String())
	}
	return value
}

func (d *desk) receipts(selector string) []receipts.Receipt {
	d.t.Helper()
	return decode[[]receipts.Receipt](d.run(0, "ls", selector, "--limit", "0", "-o", "json"))
}

func (d *desk) verdicts(status int, args ...string) []receipts.Comparison {
	d.t.Helper()
	return decode[[]receipts.Comparison](d.run(status, append(args, "-o", "json")...))
}

// ask returns a query's rows as CSV without its header, joined by spaces.
func (d *desk) ask(sql string) string {
	d.t.Helper()
	return strings.Join(strings.Split(strings.TrimSpace(d.run(0, "sql", sql, "-o", "csv").stdout.String()), "\n")[1:], " ")
}

func (d *desk) expect(sql, want string) {
	d.t.Helper()
	if got := d.ask(sql); got != want {
		d.t.Errorf("%s\ngives %s\nwant  %s", sql, got, want)
	}
}

func (d *desk) until(what string, holds func() bool) {
	d.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(60 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.t.Fatal("gave up waiting until " + what)
		}
	}
}

// alive takes a zombie for dead, since a container may have nobody to reap it.
func alive(pid string) bool {
	if _, err := strconv.Atoi(pid); err != nil {
		return false
	}
	state, _ := exec.Command("ps", "-o", "stat=", "-p", pid).Output()
	return len(state) > 0 && state[0] != 'Z'
}

// quick is the part of a sweep that makes a real launch take a fraction of a second.
const quick = "model: {shape: tiny}\ntests: [pp8]\nmatrix:\n  n_threads: 1\n  repetitions: 1\n"

// standInGPU makes a real CPU build pass for a CUDA one.
func (d *desk) standInGPU(before string) string {
	return d.write("cuda/llama-bench", `#!/bin/sh
[ "$1" = --help ] && exec llama-bench --help
[ "$1" = --list-devices ] && echo 'failed to initialize CUDA: no device' >&2 && exec echo 'Available devices:'
gpu=$(expr "$CUDA_VISIBLE_DEVICES" : 'GPU-0000000\(.\)')
`+before+`
for arg; do shift; [ "$arg" = CUDA0 ] && arg=none; set -- "$@" "$arg"; done
llama-bench "$@" 2>/dev/null | sed -u 's/"gpu_info": ""/"gpu_info": "stand-in"/; s/"backends": "[^"]*"/"backends": "CUDA"/'
`)
}
