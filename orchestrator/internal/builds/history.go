package builds

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
)

// mostCommits keeps git's answer within what is kept of a child's output.
const mostCommits = 10_000

// Line returns good, and then the commits that lead from it to bad along first
// parents. A merged branch is thus one commit.
func (r *Repository) Line(ctx context.Context, goodRef, badRef string) ([]receipts.Commit, error) {
	good, err := r.resolve(ctx, goodRef)
	if err != nil {
		return nil, err
	}
	bad, err := r.resolve(ctx, badRef)
	if err != nil {
		return nil, err
	}
	if good == bad {
		return nil, fmt.Errorf("%s and %s are the same commit; name an older one as good", goodRef, badRef)
	}
	if _, err := git(ctx, r.local, "merge-base", "--is-ancestor", good, bad); err != nil {
		return nil, fmt.Errorf("%s is no ancestor of %s; name the good commit first, and in a shallow clone fetch what lies between", goodRef, badRef)
	}
	log := func(args ...string) (string, error) {
		return git(ctx, r.local, append([]string{"log", "--no-show-signature", "--no-color", "--first-parent", "--format=%H %P%x09%<(72,trunc)%s"}, args...)...)
	}
	newestFirst, err := log("--max-count="+strconv.Itoa(mostCommits+1), good+".."+bad, "--")
	if err != nil {
		return nil, err
	}
	rows := strings.Split(newestFirst, "\n")
	if len(rows) > mostCommits {
		return nil, fmt.Errorf("more than %d commits lie between %s and %s; narrow the range", mostCommits, goodRef, badRef)
	}
	// If good lies on a merged branch, the line starts where that branch left it.
	oldest := strings.Fields(strings.Split(rows[len(rows)-1], "\t")[0])
	if len(oldest) > 1 {
		good = oldest[1]
	}
	start, err := log("--max-count=1", good, "--")
	if err != nil {
		return nil, err
	}
	rows = append(rows, start)
	line := make([]receipts.Commit, len(rows))
	for i, row := range rows {
		hashes, subject, _ := strings.Cut(row, "\t")
		hash, _, _ := strings.Cut(hashes, " ")
		line[len(rows)-1-i] = receipts.Commit{Hash: hash, Subject: receipts.Storable(strings.TrimSpace(subject))}
	}
	return line, nil
}

// Branch returns the line of the branch that a commit merged, from where it
// forked. It is nil for a commit that merged none, or several.
func (r *Repository) Branch(ctx context.Context, commit string) ([]receipts.Commit, error) {
	if err := r.locate(ctx); err != nil {
		return nil, err
	}
	listed, err := git(ctx, r.local, "rev-parse", commit+"^@")
	parents := strings.Fields(listed)
	if err != nil || len(parents) != 2 {
		return nil, err
	}
	if fork, _ := git(ctx, r.local, "merge-base", parents[0], parents[1]); fork != "" && fork != parents[1] {
		return r.Line(ctx, fork, parents[1])
	}
	return nil, nil // it has a history of its own, or none
}

// contains reports whether a commit is a ref's, or one of its ancestors.
func (r *Repository) contains(ctx context.Context, ref, commit string) bool {
	tip, err := r.resolve(ctx, ref)
	if err == nil {
		_, err = git(ctx, r.local, "merge-base", "--is-ancestor", commit, tip)
	}
	return err == nil
}
