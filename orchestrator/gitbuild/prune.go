package gitbuild

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// MarkUsed keeps a commit's build from being pruned for a while.
func (b *Builder) MarkUsed(commit string) {
	_ = os.Chtimes(b.checkout(commit)+".log", time.Now(), time.Now()) // there may be none yet
}

// A nightly sweep adds a build a night. The idle time protects runs under way.
const (
	buildsKept = 20
	idleTime   = 7 * 24 * time.Hour
)

// prune removes the least recently used builds. What it cannot remove waits for the next time.
func prune(dir string, now time.Time) {
	var logs []fs.FileInfo
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) == ".log" {
			logs = append(logs, info)
		}
	}
	slices.SortFunc(logs, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, log := range logs[min(len(logs), buildsKept):] {
		if now.Sub(log.ModTime()) > idleTime {
			for _, suffix := range []string{".done", "", ".log"} {
				_ = os.RemoveAll(filepath.Join(dir, strings.TrimSuffix(log.Name(), ".log")+suffix))
			}
		}
	}
}
