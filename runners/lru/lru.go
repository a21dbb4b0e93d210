// Package lru holds benchd's caches of models, checkouts and copies to their sizes.
package lru

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An Entry is one thing in a cache.
type Entry struct {
	Path     string
	Size     int64
	LastUsed time.Time
	// InUse keeps it whatever the limit. Otherwise, Expired removes it whatever the limit.
	InUse, Expired bool
}

// Sort puts the least recently used first.
func Sort(entries []Entry) {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.LastUsed.Compare(b.LastUsed), cmp.Compare(a.Path, b.Path)) })
}

// Prune removes entries, the least recently used first, until total is within
// limit. remove returns the bytes that it has freed.
func Prune(entries []Entry, total, limit int64, remove func(Entry) (freed int64)) {
	Sort(entries)
	for _, entry := range entries {
		if !entry.InUse && (entry.Expired || total > limit) {
			total -= remove(entry)
		}
	}
}

// Limit returns the bytes of a variable that holds gigabytes. With an error it returns the default.
func Limit(variable string, defaultGB float64) (int64, error) {
	text := os.Getenv(variable)
	gb, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	switch {
	case text == "":
		return Bytes(defaultGB), nil
	case err != nil || !(gb >= 0):
		return Bytes(defaultGB), fmt.Errorf("%s cannot be %q; write a number of gigabytes, such as %g", variable, text, defaultGB)
	}
	return Bytes(gb), nil
}

// Bytes converts gigabytes that are not negative, however many.
func Bytes(gb float64) int64 { return int64(math.Min(gb, 1<<30) * (1 << 30)) }
