package builds

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/process"
)

// A Repository builds commits with the user's own command, each in a checkout of
// its own; the user's repository is only ever read. It fetches a remote one once,
// so it serves one run, and it is not safe for concurrent use.
type Repository struct {
	// Dir holds the checkouts, and the copies of remote repositories.
	Dir  string
	Spec sweep.Repository

	// local is the repository on this machine, once it is known.
	local string
}

// resolve returns the commit that a ref names now.
func (r *Repository) resolve(ctx context.Context, ref string) (commit string, err error) {
	if err := r.locate(ctx); err != nil {
		return "", err
	}
	// A CI checkout has most branches only under origin.
	for _, name := range []string{ref, "origin/" + ref} {
		if commit, err = git(ctx, r.local, "rev-parse", "--verify", "--quiet", "--end-of-options", name+"^{commit}"); err == nil {
			return commit, nil
		}
	}
	refs, _ := git(ctx, r.local, "for-each-ref", "--count=1000", "--format=%(refname:short)", "refs/heads", "refs/remotes", "refs/tags")
	return "", fmt.Errorf("%s has no branch, tag or commit %q (a path has to begin with ./ or /); %s", r.Spec.Location, ref, suggest.Hint(ref, strings.Fields(refs)))
}

// hasUncommittedChanges reports whether the user's checkout is at this commit
// and holds changes that a build of it leaves out.
func (r *Repository) hasUncommittedChanges(ctx context.Context, commit string) bool {
	head, _ := git(ctx, r.local, "rev-parse", "HEAD")
	changes, err := git(ctx, r.local, "status", "--porcelain", "--untracked-files=no")
	return head == commit && err == nil && changes != ""
}

func (r *Repository) locate(ctx context.Context) (err error) {
	location := r.Spec.Location
	if r.local != "" {
		return nil
	}
	if filepath.IsAbs(location) {
		if r.local, err = git(ctx, location, "rev-parse", "--path-format=absolute", "--show-toplevel"); err != nil {
			r.local, err = git(ctx, location, "rev-parse", "--absolute-git-dir") // a bare repository
		}
		if err != nil {
			return fmt.Errorf("%s cannot be read as a git repository: %w", location, err)
		}
		return nil
	}
	mirror := filepath.Join(r.Dir, "mirror-"+filehash.Text(location)[:16])
	unlock, err := lock(ctx, mirror+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	if _, err = git(ctx, r.Dir, "init", "--quiet", "--bare", mirror); err == nil {
		// Checkouts borrow its objects, so it must never drop any.
		_, err = git(ctx, mirror, "-c", "gc.auto=0", "-c", "maintenance.auto=false", "fetch", "--quiet", "--prune", "--", location,
			"+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+HEAD:refs/remotes/origin/HEAD")
	}
	if err == nil {
		_, err = git(ctx, mirror, "symbolic-ref", "HEAD", "refs/remotes/origin/HEAD")
	}
	if err != nil {
		return fmt.Errorf("fetching %s: %w", location, err)
	}
	r.local = mirror
	return nil
}

// A build stays where it was made, since its libraries are found by that path.
func (r *Repository) checkout(commit string) string {
	return filepath.Join(r.Dir, commit[:12]+"-"+filehash.Text(slices.Concat([]string{commit, r.Spec.Makes}, r.Spec.Build)...)[:12])
}

// program returns where a commit's build is or will be.
func (r *Repository) program(commit string) string {
	return filepath.Join(r.checkout(commit), r.Spec.Makes)
}

// built reports whether the commit has been built with this command.
func (r *Repository) built(commit string) bool {
	_, done := os.Stat(r.checkout(commit) + ".done")
	_, program := os.Stat(r.program(commit))
	return done == nil && program == nil
}

// build builds a commit that Resolve returned, unless that has been done.
func (r *Repository) build(ctx context.Context, commit string, locks []*os.File) error {
	checkout := r.checkout(commit)
	unlock, err := lock(ctx, checkout+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	if r.built(commit) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(checkout+".done"), os.RemoveAll(checkout)); err != nil {
		return err
	}
	limit, _ := Limit() // the daemon reports a slip in it
	defer pruneCheckouts(r.Dir, limit, time.Now())
	if err := r.checkOut(ctx, commit, checkout); err != nil {
		return fmt.Errorf("checking out %s: %w", commit[:12], err)
	}
	outcome := process.Run(ctx, process.Spec{Argv: r.Spec.Build, Env: gitEnv, Dir: checkout, Timeout: r.Spec.Timeout, Locks: locks})
	log := checkout + ".log"
	if err := os.WriteFile(log, []byte(outcome.Stdout+outcome.Stderr), 0o600); err != nil {
		// On a full disk, the receipts need the room more than a build that cannot be finished.
		_ = os.RemoveAll(checkout)
		return fmt.Errorf("the build of %s is given up: %w; make room there, or set BENCHD_HOME", commit[:12], err)
	}
	if outcome.Err != nil {
		return fmt.Errorf("%s does not build: %w (see %s)", commit[:12], outcome.Failure(), log)
	}
	if _, err := os.Stat(r.program(commit)); err != nil {
		return fmt.Errorf(`the build of %s made no %s; correct "makes" (see %s)`, commit[:12], r.Spec.Makes, log)
	}
	return os.WriteFile(checkout+".done", nil, 0o600)
}

// checkOut does not use "git worktree", which would write into the user's .git.
func (r *Repository) checkOut(ctx context.Context, commit, checkout string) error {
	if _, err := git(ctx, r.Dir, "clone", "--quiet", "--shared", "--no-checkout", "--", r.local, checkout); err != nil {
		return err
	}
	// A shallow repository cannot be shared, and its clone gets only the branches.
	if _, err := git(ctx, checkout, "cat-file", "-e", commit); err != nil {
		if _, err := git(ctx, checkout, "fetch", "--quiet", "--update-shallow", "origin", commit); err != nil {
			return err
		}
	}
	_, err := git(ctx, checkout, "checkout", "--quiet", "--detach", commit)
	return err
}

// Inside a git hook, the first three would point every command at the user's
// repository. The fourth counts variables that children do not inherit.
var gitEnv = []string{"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_CONFIG_COUNT", "GIT_TERMINAL_PROMPT=0", "GIT_OPTIONAL_LOCKS=0"}

func git(ctx context.Context, dir string, args ...string) (string, error) {
	env := slices.Clone(gitEnv)
	// A fetch over ssh needs the agent. The user's build command does not get it.
	if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" {
		env = append(env, "SSH_AUTH_SOCK="+socket)
	}
	outcome := process.Run(ctx, process.Spec{Argv: append([]string{"git", "-C", dir}, args...), Env: env, Timeout: 30 * time.Minute})
	if outcome.Err != nil {
		return "", outcome.Failure()
	}
	return strings.TrimSpace(outcome.Stdout), nil
}

func lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file := flock.New(path)
	if _, err := file.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, err
	}
	return func() { _ = file.Unlock() }, nil
}
