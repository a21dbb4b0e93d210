// Package builds turns a build's name into a program: a path, a git ref, or a saved copy.
package builds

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

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/process"
)

// A Finder finds and makes the programs of one run.
type Finder struct {
	Sweep *sweep.Sweep
	// Cache is the folder of the checkouts and the copies.
	Cache  string
	Hashes *filehash.Cache
	// DryRun builds nothing. KeepsCopies is for programs that may be rebuilt while they are still needed.
	DryRun, KeepsCopies bool
	// Commits holds what each ref was when a run that is resumed began.
	Commits map[string]string
	Notice  func(text string)
	// Working is as in cache.Cache.
	Working func(ctx context.Context, what string) (locks []*os.File, done func(), err error)

	repository *Repository
	found      []Program
	unprepared string
}

// A Program is what a build comes to.
type Program struct {
	// Fault, if set, says why it cannot be run.
	Path, Commit, Fault string
	// Unbuilt is set in a dry run for one that a run would build.
	Unbuilt bool
	// OffBranch is set for a commit that is on none of the branches that the sweep's file names.
	OffBranch bool
	// CopyHash is that of the copy that was kept of it, if any. Env is what it needs if it is itself a copy.
	CopyHash string
	Env      []string

	build sweep.Build
}

// RepositoryOf returns nil for a sweep without one.
func RepositoryOf(s *sweep.Sweep, cache string) *Repository {
	if s.Repository == nil {
		return nil
	}
	return &Repository{Dir: filepath.Join(cache, "builds"), Spec: *s.Repository}
}

// Prepare runs the sweep's own command. If that fails, so does every program.
func (f *Finder) Prepare(ctx context.Context) error {
	locks, done, err := f.Working(ctx, "preparing")
	if err != nil {
		return err
	}
	defer done()
	outcome := process.Run(ctx, process.Spec{Argv: f.Sweep.Prepare, Dir: f.Sweep.Dir, Timeout: sweep.BuildTimeout, Locks: locks})
	if err := outcome.Failure(); err != nil {
		f.unprepared = `the sweep's "prepare" failed: ` + err.Error()
	}
	return context.Cause(ctx)
}

// Unprepared reports whether Prepare's command has failed.
func (f *Finder) Unprepared() bool { return f.unprepared != "" }

// Find returns an error for what the user has to correct, and a program with a
// fault for what belongs in the receipts.
func (f *Finder) Find(ctx context.Context, cell sweep.Cell) (Program, error) {
	if f.Sweep.URL != "" {
		return Program{Fault: f.unprepared}, nil
	}
	if cell.Build.IsKept() {
		saved, ok := f.Copy(strings.TrimPrefix(cell.Build.Name, sweep.KeptPrefix))
		if !ok {
			return Program{}, &sweep.Error{Message: fmt.Sprintf("this home has no build %s of %s; write the first 12 digits of a build_hash that the daemon has measured lately", cell.Build.Name, f.Sweep.File)}
		}
		return Program{Path: saved.Program, Env: saved.Env(), Fault: f.unprepared}, nil
	}
	path, err := Path(f.Sweep, cell)
	if err != nil {
		return Program{}, err
	}
	if i := slices.IndexFunc(f.found, func(p Program) bool { return p.build == cell.Build && (p.Path == path || p.Commit != "") }); i >= 0 {
		return f.found[i], nil
	}
	if unpack := f.Sweep.Runner.Unpack; unpack != nil {
		if err := unpack(path); err != nil {
			return Program{}, err
		}
	}
	p := Program{build: cell.Build, Path: path}
	if cell.Build.Ref != "" {
		if err := f.build(ctx, &p); err != nil {
			return p, f.Sweep.ErrorAt("builds", err)
		}
	} else if _, err := os.Stat(path); err != nil {
		p.Fault = "the program is missing: there is no " + path
	} else if f.KeepsCopies {
		p.CopyHash = f.keep(ctx, path, process.Getenv(cell.Env, "LD_LIBRARY_PATH"))
	}
	p.Fault = cmp.Or(f.unprepared, p.Fault)
	f.found = append(f.found, p)
	return p, nil
}

// Path returns "" for a build that has to be made, or found among the copies.
func Path(s *sweep.Sweep, cell sweep.Cell) (string, error) {
	switch argv := cell.Command("", ""); {
	case cell.Build != sweep.Build{}:
		return cell.Build.Path, nil
	case len(argv) == 0:
		path, ok := userdirs.LlamaTool(s.Runner.Program)
		if !ok {
			return "", s.ErrorAt("builds", errors.New("there is no "+s.Runner.Program+` on PATH; name yours in "builds", or see "benchd doctor"`))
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

// CheckRefs finds a slip in any ref before the first is built, which may take an hour.
func (f *Finder) CheckRefs(ctx context.Context, builds []sweep.Build) error {
	for _, build := range builds {
		if build.Ref == "" || build.IsKept() {
			continue
		}
		if _, err := f.resolve(ctx, build.Ref); err != nil {
			return f.Sweep.ErrorAt("builds", err)
		}
	}
	return nil
}

// resolve returns the commit that a ref stands for in this run, and sets f.repository.
func (f *Finder) resolve(ctx context.Context, ref string) (commit string, err error) {
	f.repository = cmp.Or(f.repository, RepositoryOf(f.Sweep, f.Cache))
	return f.repository.resolve(ctx, cmp.Or(f.Commits[ref], ref))
}

func (f *Finder) build(ctx context.Context, p *Program) (err error) {
	if p.Commit, err = f.resolve(ctx, p.build.Ref); err != nil {
		return err
	}
	repository, ref, tracked := f.repository, p.build.Ref, f.Sweep.TrackedRefs()
	if repository.hasUncommittedChanges(ctx, p.Commit) {
		f.Notice(ref + " is built as committed, without the changes in your checkout")
	}
	p.Path = repository.program(p.Commit)
	p.OffBranch = !slices.Contains(tracked, ref) && !slices.ContainsFunc(tracked, func(branch string) bool { return repository.contains(ctx, branch, p.Commit) })
	if built := repository.built(p.Commit); built || f.DryRun {
		p.Unbuilt = !built
		repository.markUsed(p.Commit)
		return nil
	}
	locks, done, err := f.Working(ctx, fmt.Sprintf("building %s (%.12s)", ref, p.Commit))
	if err != nil {
		return err
	}
	defer done()
	if err := repository.build(ctx, p.Commit, locks); err != nil {
		p.Fault = err.Error()
	}
	return nil
}

func (f *Finder) copies() Copies {
	return Copies{Dir: filepath.Join(f.Cache, "kept"), Sweep: f.Sweep.File, Hashes: f.Hashes}
}

// Copy returns the sweep's saved build whose hash begins so.
func (f *Finder) Copy(hash string) (Copy, bool) { return f.copies().Find(hash) }

// keep never fails a run, which can do without.
func (f *Finder) keep(ctx context.Context, program, libraryPath string) (hash string) {
	copies, saved := f.copies(), Copy{}
	var err error
	if copies.Limit, err = Limit(); err == nil && copies.Limit > 0 {
		saved, err = copies.Keep(ctx, program, libraryPath)
	}
	if err != nil && ctx.Err() == nil {
		f.Notice(fmt.Sprintf("no copy of %s is kept, so it cannot be measured again once it is rebuilt: %s", program, err))
	}
	return saved.Hash
}
