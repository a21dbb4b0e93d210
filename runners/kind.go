package runners

import (
	"slices"
	"strings"
)

// A Kind is what a sweep's "runner" names.
type Kind struct {
	Name string
	New  func() Runner
	// Program is the build of a sweep that names none: a key of Builtin, or a program on PATH.
	Program string
	// Builtin maps the names of the builds that come with benchd to their paths.
	Builtin map[string]string
	// Keys are the conditions that it records itself, which no tag may overwrite.
	Keys []string
	// AnyKey is set if the matrix's keys mean nothing to the runner, so that it cannot catch a slip.
	AnyKey bool

	// Metrics are set for a runner of servers, whose sweep may have a "url", limits on these as its "slo", and {port}.
	Metrics []string

	// The rest may be nil.

	// Unpack is given a build's path before it is looked at, and writes the file if benchd carries it.
	Unpack func(path string) error
	// IsPath reports whether a setting's value is a file, and so relative to where it was written.
	IsPath func(key, value string) bool
	// Listing says whether a program can be asked for its GPUs. The default is NoListing.
	Listing func(program string) Listing
	// Tuner is set if tune needs no matrix.
	Tuner Tuner
	// NewScorer is set if the sweep may have "quality".
	NewScorer func() Scorer
	// NewChecker is set if ab can check the output.
	NewChecker func() Checker
	// NewResident is set if ab can keep both sides loaded.
	NewResident func() Resident
}

var kinds []Kind

// Register makes kinds known to sweeps. It is called from init. The first is the default.
func Register(more ...Kind) { kinds = append(kinds, more...) }

// Kinds returns those that are registered.
func Kinds() []Kind { return slices.Clone(kinds) }

// ListingOf applies the default to Listing.
func (k Kind) ListingOf(program string) Listing {
	if k.Listing == nil {
		return NoListing
	}
	return k.Listing(program)
}

// A Listing says what a program's --list-devices is good for.
type Listing int

const (
	// NoListing is for a program that can use NVIDIA's GPUs alone.
	NoListing Listing = iota
	// Unasked is for one that cannot be asked, and may use any GPU.
	Unasked
	// Unsteered is for one that lists its GPUs, and chooses among them itself.
	Unsteered
	// Steered is for one that lists its GPUs, and uses those that the runner names.
	Steered
)

// ConditionOf returns the condition that records a key of the matrix, which may be written as a flag.
func ConditionOf(key string) string {
	if strings.HasPrefix(key, "-") {
		return strings.ReplaceAll(strings.TrimLeft(key, "-"), "-", "_")
	}
	return strings.ToLower(key)
}
