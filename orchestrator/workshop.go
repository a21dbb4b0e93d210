package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/gitbuild"
	"github.com/benchd-dev/benchd/orchestrator/kept"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/process"
)

// A workshop finds and makes the programs and models of one run.
type workshop struct {
	*Bench
	*stock
	// makes is false for a plan that only says what it would make.
	makes bool
	// keeps is set if the programs may be rebuilt while they are still needed.
	keeps   bool
	runner  runners.Runner
	hashes  *filehash.Cache
	builder *gitbuild.Builder
	catalog *devices.Catalog

	// unprepared says how the sweep's "prepare" failed, if it did.
	unprepared string
	// commits holds what each ref was when the run first began.
	commits  map[string]string
	programs []program
	noticed  sync.Map
}

type program struct {
	build               sweep.Build
	path, commit, fault string
	unbuilt             bool
	// aside is set for a commit that is on none of the branches that the sweep's file names.
	aside bool
	// copy is the one that was kept of it, if any. env is what it needs if it is itself a copy.
	copy kept.Copy
	env  []string
}

// Reading more than this would be felt by a measurement that runs meanwhile.
const largeFile = 256 << 20

func (b *Bench) newWorkshop(s *sweep.Sweep, makes bool) *workshop {
	w := &workshop{Bench: b, makes: makes, runner: s.NewRunner(), catalog: b.Host.Catalog(), commits: map[string]string{}}
	working := func(ctx context.Context, what string) (func(), error) {
		lease, err := w.takeHost(ctx, what)
		if err != nil {
			return nil, err
		}
		return lease.Release, nil
	}
	w.hashes = &filehash.Cache{Dir: filepath.Join(w.cache(), "hashes"), Reading: func(ctx context.Context, path string, size int64) (func(), error) {
		if size < largeFile {
			return func() {}, nil
		}
		return working(ctx, fmt.Sprintf("hashing %s (%.1f GB), this once", filepath.Base(path), float64(size)/receipts.BytesPerGB))
	}}
	w.keeps = makes && (b.KeepsBuilds || len(s.Prepare) > 0)
	w.stock = w.newStock(s)
	if s.Repository != nil {
		w.builder = &gitbuild.Builder{Dir: filepath.Join(w.cache(), "builds"), Repository: *s.Repository}
		w.builder.Limit, _ = kept.Limit() // the daemon reports a slip in it
	}
	return w
}

func (w *workshop) cache() string { return filepath.Join(w.Home, "cache") }

func (w *workshop) noticeOnce(text string) {
	if _, repeated := w.noticed.LoadOrStore(text, true); !repeated {
		w.Observer.Notice(text)
	}
}

// takeHost keeps heavy work from overlapping anybody's measurement.
func (w *workshop) takeHost(ctx context.Context, what string) (*devices.Lease, error) {
	lease, err := devices.Acquire(ctx, devices.Placement{}, true, func() { w.Observer.Working("waiting for another benchd's launch to end") })
	if err == nil {
		w.Observer.Working(what)
	}
	return lease, err
}

// prepare runs the sweep's own command. A run that is taken up again keeps the
// builds that it began with, so if the command has worked once it is not run again.
func (w *workshop) prepare(ctx context.Context, s *sweep.Sweep, stored []receipts.Receipt) error {
	if _, err := devices.CheckLocks(); err != nil {
		return err
	}
	for _, r := range stored {
		if commit, ok := r.Observations[observedCommit].(string); ok {
			ref, _ := r.Observations[observedRef].(string)
			w.commits[ref] = commit
		}
	}
	const failed = `the sweep's "prepare" failed: `
	if len(s.Prepare) == 0 || slices.ContainsFunc(stored, func(r receipts.Receipt) bool { return !strings.HasPrefix(r.Reason, failed) }) {
		return nil
	}
	// A slip in "devices" should not cost a build.
	if _, err := CatalogOf(w.Host, s).Select(ctx, s.Devices); err != nil {
		return s.ErrorAt("devices", err)
	}
	lease, err := w.takeHost(ctx, "preparing")
	if err != nil {
		return err
	}
	defer lease.Release()
	outcome := process.Run(ctx, process.Spec{Argv: s.Prepare, Dir: s.Dir, Timeout: sweep.BuildTimeout, Locks: lease.Files()})
	if err := outcome.Failure(); err != nil {
		w.unprepared = failed + err.Error()
	}
	return context.Cause(ctx)
}

// programOf returns an error for what the user has to correct, and a program
// with a fault for what belongs in the receipts.
func (w *workshop) programOf(ctx context.Context, s *sweep.Sweep, cell sweep.Cell) (program, error) {
	if cell.Build.IsKept() {
		return w.findCopy(s, cell.Build)
	}
	path, err := programPath(s, cell)
	found := program{build: cell.Build, path: path}
	if err != nil {
		return found, err
	}
	if i := slices.IndexFunc(w.programs, func(p program) bool { return p.build == found.build && (p.path == found.path || p.commit != "") }); i >= 0 {
		return w.programs[i], nil
	}
	if cell.Build.Ref != "" {
		if err := w.build(ctx, &found); err != nil {
			return found, s.ErrorAt("builds", err)
		}
		tracked := s.TrackedRefs()
		found.aside = !slices.Contains(tracked, cell.Build.Ref) &&
			!slices.ContainsFunc(tracked, func(ref string) bool { return w.builder.Contains(ctx, ref, found.commit) })
	} else if _, err := os.Stat(found.path); err != nil {
		found.fault = "the program is missing: there is no " + found.path
	} else if w.keeps {
		w.keepCopy(ctx, s, cell, &found)
	}
	w.programs = append(w.programs, found)
	return found, nil
}

// programPath returns "" for a build that has to be made, or found among the copies.
func programPath(s *sweep.Sweep, cell sweep.Cell) (string, error) {
	switch argv := cell.Command("", ""); {
	case cell.Build != sweep.Build{}:
		return cell.Build.Path, nil
	case len(argv) == 0:
		path, ok := userdirs.LlamaTool("llama-bench")
		if !ok {
			return "", s.ErrorAt("builds", errors.New(`there is no llama-bench on PATH; name yours in "builds", or see "benchd doctor"`))
		}
		return path, nil
	case !filepath.IsAbs(argv[0]) && strings.Contains(argv[0], "/"):
		// The command's own program stands for the build.
		return filepath.Join(s.Dir, argv[0]), nil
	default:
		onPath, _ := exec.LookPath(argv[0]) // it will be reported as missing
		return cmp.Or(onPath, argv[0]), nil
	}
}

func (w *workshop) build(ctx context.Context, p *program) (err error) {
	ref := p.build.Ref
	if w.commits[ref] != "" {
		ref = w.commits[ref]
	}
	if p.commit, err = w.builder.Resolve(ctx, ref); err != nil {
		return err
	}
	if w.builder.HasUncommittedChanges(ctx, p.commit) {
		w.noticeOnce(p.build.Ref + " is built as committed, without the changes in your checkout")
	}
	p.path = w.builder.Program(p.commit)
	if p.unbuilt = !w.builder.Built(p.commit); !p.unbuilt || !w.makes {
		w.builder.MarkUsed(p.commit)
		return nil
	}
	lease, err := w.takeHost(ctx, fmt.Sprintf("building %s (%.12s)", p.build.Ref, p.commit))
	if err != nil {
		return err
	}
	defer lease.Release()
	if err := w.builder.Build(ctx, p.commit, lease.Files()); err != nil {
		p.fault = err.Error()
	}
	return nil
}
