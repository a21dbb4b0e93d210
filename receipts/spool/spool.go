// Package spool keeps batches on disk while the database cannot take them.
package spool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/benchd-dev/benchd/receipts"
)

// A Saver stores batches. Storing one twice must add nothing: that is what
// makes each land exactly once, wherever a crash falls.
type Saver interface {
	Save(ctx context.Context, batch receipts.Batch) error
}

// A Spool is a Saver that falls back on a folder.
type Spool struct {
	// Dir holds the batches that wait for one database.
	Dir      string
	Database Saver
	// Waiting is told why a batch went to the folder.
	Waiting func(cause error)
}

// saveTimeout bounds how long a silent database holds up the measuring.
const saveTimeout = 15 * time.Second

// Save stores the batch in the database or else in the folder. An error means
// that it is in neither.
func (s *Spool) Save(ctx context.Context, batch receipts.Batch) error {
	cause := s.deliver(ctx, batch)
	if cause == nil {
		return nil
	}
	content, err := json.Marshal(batch)
	if err == nil {
		err = os.MkdirAll(s.Dir, 0o700)
	}
	if err == nil {
		name := fmt.Sprintf("%020d-%d.json", time.Now().UnixNano(), os.Getpid())
		err = renameio.WriteFile(filepath.Join(s.Dir, name), content, 0o600)
	}
	if err != nil {
		return fmt.Errorf("receipts could be stored neither in Postgres (%w) nor on disk (%w)", cause, err)
	}
	s.Waiting(cause)
	return nil
}

func (s *Spool) deliver(ctx context.Context, batch receipts.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	return s.Database.Save(ctx, batch)
}

// Flush moves the waiting batches into the database, and returns how many
// receipts they held. A batch that is refused stays and holds up no other.
func (s *Spool) Flush(ctx context.Context) (landed int, err error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		path := filepath.Join(s.Dir, entry.Name())
		count, fault := s.flushFile(ctx, path)
		landed += count
		if fault != nil && err == nil {
			err = fmt.Errorf("%s still waits: %w", path, fault)
		}
		if errors.Is(fault, context.DeadlineExceeded) || ctx.Err() != nil {
			break
		}
	}
	return landed, err
}

func (s *Spool) flushFile(ctx context.Context, path string) (int, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil // another process was quicker
	}
	var batch receipts.Batch
	if err == nil {
		err = json.Unmarshal(content, &batch)
	}
	if err == nil {
		err = s.deliver(ctx, batch)
	}
	if err != nil {
		return 0, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	return len(batch.Receipts), nil
}
