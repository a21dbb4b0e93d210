// Package sweep reads sweep files and expands them into cells.
package sweep

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/models/fit"
)

// Limits on what a sweep may ask for.
const (
	mostBytes  = 1 << 20
	mostValues = 1000
	mostCells  = 10_000
	// MostRounds also bounds the rounds of an A/B.
	MostRounds = 1000
)

// BuildTimeout bounds "prepare", and a build from git unless the sweep says otherwise.
const BuildTimeout = 2 * time.Hour

// A Sweep is one runner and a matrix of conditions. Its paths are absolute.
type Sweep struct {
	// File is "" for a sweep that was made on the command line.
	File, Source string
	// Dir is what the file's paths are relative to, and where its commands run.
	Dir    string
	Name   string
	Runner runners.Kind
	Rounds int
	// Timeout bounds one launch.
	Timeout time.Duration
	// Devices is as devices.Catalog.Select takes it.
	Devices [][]string
	// Pool, if set, stands in for the conditions host and gpu_uuid.
	Pool string
	// WholeHost keeps a launch on one GPU from overlapping those on others.
	WholeHost bool
	Quiet     Quiet
	// Prepare is the user's command before each run.
	Prepare    []string
	Repository *Repository
	Builds     []Build
	Tests      []string
	Tags       receipts.Conditions
	// Schedule is nil for a sweep that runs only when asked.
	Schedule *Schedule
	Alerts   Alerts
	// Quality and Calibration are nil in a sweep that has no text for them.
	Quality     *Quality
	Calibration *models.Calibration
	// Headroom is the bytes that "n_gpu_layers: fit" leaves free on each GPU.
	Headroom int64
	// URL is that of a server that is running already, and SLO the limits that a server is to keep.
	URL string
	SLO map[string]float64

	models  []model
	command []string
	label   string
	// axes are the matrix and, under the keys env.NAME, the variables.
	axes     []axis
	excludes []exclusion
	// shown is File as the user wrote it, and lines the line of each top-level key.
	shown string
	lines map[string]int
}

// Quiet says what benchd does about a GPU that is not quiet.
type Quiet struct {
	// Wait bounds the wait for a GPU that is in use or warmer than MaxTemperatureC.
	Wait            time.Duration
	MaxTemperatureC float64
	// Retries is how often a disturbed launch is made again.
	Retries int
}

// A Repository is where builds come from that are named by a git ref.
type Repository struct {
	// Location is a folder or a URL.
	Location string
	// Build is the user's command, run at the top of a checkout.
	Build []string
	// Makes is the file that it makes, relative to that checkout.
	Makes   string
	Timeout time.Duration
}

// A Build is a program to measure: the file at Path, or what Ref builds to.
// With neither, it is the runner's default. Name may then be empty.
type Build struct {
	Name, Path, Ref string
	// SideBySide is set if it was named along with others, which makes it a series of its own.
	SideBySide bool
}

func markSideBySide(builds []Build) {
	for i := range builds {
		builds[i].SideBySide = builds[i].SideBySide || len(builds) > 1
	}
}

// A model's paths may still hold {key} and, in Path, wildcards.
type model struct {
	models.Source
	line int
}

type axis struct {
	key    string
	values []string
	line   int
	// group is the keys that move together with it, as they were written: "type_k,type_v", or else its own.
	group string
}

// An exclusion drops the cells that have one of its values for each of its keys.
type exclusion []axis

// An Error is a fault in a sweep. Line is 0 if it is not in the file's text.
type Error struct {
	File    string
	Line    int
	Message string
}

func (e *Error) Error() string {
	switch {
	case e.File == "":
		return e.Message
	case e.Line == 0:
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// New returns a sweep with no file and every default.
func New(name, dir string) *Sweep {
	return &Sweep{
		Name: name, Dir: dir, Runner: runners.Kinds()[0], Rounds: 5, Timeout: 15 * time.Minute, Headroom: fit.DefaultHeadroom,
		Quiet: Quiet{Wait: 30 * time.Second, MaxTemperatureC: 75, Retries: 2},
		Tags:  receipts.Conditions{}, lines: map[string]int{}, Alerts: DefaultAlerts(),
	}
}

// Clone returns a sweep that can be changed without changing s.
func (s *Sweep) Clone() *Sweep {
	clone := *s
	clone.Tags, clone.lines, clone.axes = s.Tags.With(), maps.Clone(s.lines), slices.Clone(s.axes)
	return &clone
}

// ErrorAt places err at the line of a top-level key.
func (s *Sweep) ErrorAt(key string, err error) error { return s.errorf(s.lines[key], "%s", err) }

func (s *Sweep) errorf(line int, format string, args ...any) error {
	return &Error{File: s.shown, Line: line, Message: fmt.Sprintf(format, args...)}
}

// HasCommand reports whether the sweep says what to run, in place of its runner.
func (s *Sweep) HasCommand() bool { return len(s.command) > 0 }

// HasCommandOf reports whether two sweeps run the same command.
func (s *Sweep) HasCommandOf(other *Sweep) bool { return slices.Equal(s.command, other.command) }

// Values returns those that the matrix gives a key.
func (s *Sweep) Values(key string) []string {
	if i := s.axisNamed(normalKey(key)); i >= 0 {
		return slices.Clone(s.axes[i].values)
	}
	return nil
}

func (s *Sweep) axisNamed(key string) int {
	return slices.IndexFunc(s.axes, func(a axis) bool { return a.key == key })
}

func absolute(dir, path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) || models.IsRemote(path) {
		return path
	}
	return filepath.Join(dir, path)
}
