// Package spool keeps batches on disk until the database has them.
package spool

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/benchd-dev/benchd/receipts"
)

// A Saver stores batches. Storing one twice must add nothing: that is what
// makes each land exactly once, wherever a crash falls.
type Saver interface {
	Save(ctx context.Context, batch receipts.Batch) error
}

// A Spool is a Saver that falls back on a folder. It is safe for concurrent
// use, also by several processes.
type Spool struct {
	// Dir holds the batches that wait for one database.
	Dir      string
	Database Saver
	// Waiting is told why a batch has to wait.
	Waiting func(cause error)
}

const (
	// saveTimeout bounds how long a silent database holds up the measuring.
	saveTimeout = 15 * time.Second

	// A batch is written ahead of every attempt, so that whoever takes over from
	// a killed process also knows of what it had sent but not seen confirmed.
	// Only if the attempt fails is the file made to last.
	aheadSuffix   = ".ahead"
	waitingSuffix = ".json"
)

// Save stores the batch in the database or else in the folder. An error means
// that it is in neither.
func (s *Spool) Save(ctx context.Context, batch receipts.Batch) error {
	file, diskErr := s.writeAhead(batch)
	if file != nil {
		defer file.Close()
		defer os.Remove(file.Name())
	}
	cause := s.deliver(ctx, batch)
	if cause == nil {
		return nil
	}
	if diskErr == nil {
		diskErr = s.makeLast(file)
	}
	if diskErr != nil {
		return fmt.Errorf("receipts could be stored neither in Postgres (%w) nor on disk (%w); free some space, or bring Postgres back", cause, diskErr)
	}
	s.Waiting(cause)
	return nil
}

// writeAhead returns the file locked, which tells Flush that its writer lives.
func (s *Spool) writeAhead(batch receipts.Batch) (*os.File, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(s.Dir, fmt.Sprintf("%020d%s*%s", time.Now().UnixNano(), markOf(batch.Run.ID), aheadSuffix))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return file, err
	}
	return file, json.NewEncoder(file).Encode(batch)
}

func (s *Spool) makeLast(file *os.File) error {
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), strings.TrimSuffix(file.Name(), aheadSuffix)+waitingSuffix); err != nil {
		return err
	}
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (s *Spool) deliver(ctx context.Context, batch receipts.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	return s.Database.Save(ctx, batch)
}

func markOf(run string) string { return fmt.Sprintf("-%.8x-", sha256.Sum256([]byte(run))) }

// Holds reports whether a batch of this run waits.
func (s *Spool) Holds(run string) bool {
	entries, _ := os.ReadDir(s.Dir) // then nothing waits
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		info, err := entry.Info()
		return strings.Contains(entry.Name(), markOf(run)) && isBatch(entry.Name()) && err == nil && info.Size() > 0
	})
}

func isBatch(name string) bool {
	return filepath.Ext(name) == aheadSuffix || filepath.Ext(name) == waitingSuffix
}

// Flush moves the waiting batches into the database, and returns how many
// receipts they held. A batch that is refused stays and holds up no other.
func (s *Spool) Flush(ctx context.Context) (landed int, err error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for _, entry := range entries {
		path := filepath.Join(s.Dir, entry.Name())
		if !isBatch(path) {
			continue
		}
		count, fault := s.flushFile(ctx, path)
		if landed += count; fault != nil && err == nil {
			err = fmt.Errorf("%s: %w", path, fault)
		}
		if errors.Is(fault, context.DeadlineExceeded) || ctx.Err() != nil {
			break
		}
	}
	return landed, err
}

func (s *Spool) flushFile(ctx context.Context, path string) (int, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, unlessGone(err)
	}
	defer file.Close()
	ahead := filepath.Ext(path) == aheadSuffix
	// Shared, so that two who flush at once both see the batch land before they go on.
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return 0, nil
	}
	var batch receipts.Batch
	switch err := json.NewDecoder(file).Decode(&batch); {
	case ahead && errors.Is(err, io.EOF) && isYoung(file):
		return 0, nil // its writer is about to lock it
	case ahead && err != nil:
		return 0, unlessGone(os.Remove(path)) // cut short by a crash, so its launch is made again
	case err != nil:
		return 0, errors.Join(fmt.Errorf("it cannot be read (%w), and now ends in .broken", err), os.Rename(path, path+".broken"))
	}
	if err := s.deliver(ctx, batch); err != nil {
		return 0, err
	}
	if err := os.Remove(path); err != nil {
		return 0, unlessGone(err)
	}
	return len(batch.Receipts), nil
}

// unlessGone overlooks that another process was quicker.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func isYoung(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && time.Since(info.ModTime()) < time.Minute
}
