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
	"regexp"
	"strings"
	"sync"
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
	// Dir holds the batches that wait for one database, and Address says which.
	Dir, Address string
	Database     Saver
	// Waiting is told why a batch has to wait, possibly after Save has returned.
	Waiting func(cause error)

	mutex sync.Mutex
	// behind is set while batches go to disk alone, and are delivered in the background.
	behind bool
	// owes is set if a batch has been left on disk since the last delivery of the folder began.
	owes bool
	// runs holds the IDs of those that have been saved.
	runs sync.Map
}

const (
	// patience is how long a silent database holds up the measuring, once. One
	// that answers is waited for, so that its work does not overlap the next launch.
	patience = 250 * time.Millisecond
	// saveTimeout bounds each attempt.
	saveTimeout = 15 * time.Second

	// A batch is written ahead of every attempt, so that whoever takes over from
	// a killed process also knows of what it had sent but not seen confirmed.
	// Only if the attempt fails or is late is the file made to last.
	aheadSuffix   = ".ahead"
	waitingSuffix = ".json"
	brokenSuffix  = ".broken"
)

// Save stores the batch in the database or else in the folder. An error means
// that it is in neither.
func (s *Spool) Save(ctx context.Context, batch receipts.Batch) error {
	s.runs.Store(batch.Run.ID, true)
	file, diskErr := s.writeAhead(batch)
	if file != nil {
		defer file.Close()
		defer os.Remove(file.Name())
	}
	attempt := sync.OnceValue(func() error { return s.deliver(ctx, batch) })
	if diskErr == nil {
		if diskErr = s.storeOrKeep(batch.Run, file, attempt); diskErr == nil {
			return nil
		}
	}
	if cause := attempt(); cause != nil {
		return fmt.Errorf("receipts could be stored neither in Postgres (%w) nor on disk (%w); free some space, or bring Postgres back", cause, diskErr)
	}
	return nil
}

// storeOrKeep makes the file last unless the attempt succeeds in time.
func (s *Spool) storeOrKeep(run receipts.Run, file *os.File, attempt func() error) (diskErr error) {
	s.mutex.Lock()
	behind := s.behind
	s.mutex.Unlock()
	// A run's end waits behind its other batches, or it would look whole without them.
	if behind || run.FinishedAt != nil && s.count(run.ID) > 1 {
		defer s.catchUp()
		return s.makeLast(file)
	}
	answer := make(chan error, 1)
	go func() { answer <- attempt() }()
	select {
	case cause := <-answer:
		if cause == nil {
			s.catchUp()
			return nil
		}
		if diskErr = s.makeLast(file); diskErr == nil {
			s.Waiting(cause)
		}
		return diskErr
	case <-time.After(patience):
		defer s.catchUp()
		return s.makeLast(file)
	}
}

// catchUp has the folder delivered in the background, if anything is owed. That
// goes on until the database answers in time again, be it with a refusal.
func (s *Spool) catchUp() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.behind || !s.owes {
		return
	}
	s.behind = true
	go func() {
		for silent := false; s.staysBehind(silent); {
			_, err := s.Flush(context.Background())
			if silent = errors.Is(err, errSilent); err != nil {
				s.Waiting(err)
			}
			if silent {
				time.Sleep(patience)
			}
		}
	}()
}

func (s *Spool) staysBehind(silent bool) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.behind, s.owes = silent || s.owes, false
	return s.behind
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

// makeLast also lets go of the file, so that Flush takes it.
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
	err = errors.Join(dir.Sync(), dir.Close(), syscall.Flock(int(file.Fd()), syscall.LOCK_UN))
	s.noteAddress()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.owes = true
	return err
}

func (s *Spool) deliver(ctx context.Context, batch receipts.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	return s.Database.Save(ctx, batch)
}

func markOf(run string) string { return fmt.Sprintf("-%.8x-", sha256.Sum256([]byte(run))) }

// Holds reports whether a batch of this run waits.
func (s *Spool) Holds(run string) bool { return s.count(run) > 0 }

// HoldsOwn reports whether a batch waits of any run that was saved through s.
func (s *Spool) HoldsOwn() bool {
	for run := range s.runs.Range {
		if s.Holds(run.(string)) {
			return true
		}
	}
	return false
}

func (s *Spool) count(run string) (batches int) {
	entries, _ := os.ReadDir(s.Dir) // then nothing waits
	for _, entry := range entries {
		if !strings.Contains(entry.Name(), markOf(run)) || !isBatch(entry.Name()) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Size() > 0 {
			batches++
		}
	}
	return batches
}

// The folder may be any that a user names, and other files are not to be touched.
var isBatch = regexp.MustCompile(`^\d{20}-[0-9a-f]{16}-\d+\.(ahead|json)$`).MatchString

// Flush moves the waiting batches into the database, and returns how many
// receipts they held. A batch that is refused stays, and holds up only its run's end.
func (s *Spool) Flush(ctx context.Context) (landed int, err error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	refused := map[string]bool{}
	for _, entry := range entries {
		path := filepath.Join(s.Dir, entry.Name())
		if !isBatch(entry.Name()) {
			continue
		}
		count, fault := s.flushFile(ctx, path, refused)
		if landed += count; fault != nil && err == nil {
			err = fault
		}
		if errors.Is(fault, context.DeadlineExceeded) {
			return landed, errSilent
		}
		if ctx.Err() != nil {
			break
		}
	}
	return landed, err
}

var errSilent = errors.New("the database does not answer")

// flushFile adds to refused the run of a batch that does not land.
func (s *Spool) flushFile(ctx context.Context, path string, refused map[string]bool) (int, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, unlessGone(err)
	}
	defer file.Close()
	ahead := filepath.Ext(path) == aheadSuffix
	if isInFlight(file) {
		return 0, nil
	}
	var batch receipts.Batch
	switch err := json.NewDecoder(file).Decode(&batch); {
	case ahead && errors.Is(err, io.EOF) && isYoung(file):
		return 0, nil // its writer is about to lock it
	case ahead && err != nil:
		return 0, unlessGone(os.Remove(path)) // cut short by a crash, so its launch is made again
	case err != nil:
		return 0, errors.Join(fmt.Errorf("%s cannot be read (%w), and now ends in .broken", path, err), os.Rename(path, path+brokenSuffix))
	case batch.Run.FinishedAt != nil && refused[batch.Run.ID]:
		return 0, nil
	}
	if err := s.deliver(ctx, batch); err != nil {
		refused[batch.Run.ID] = true
		return 0, err
	}
	if err := os.Remove(path); err != nil {
		return 0, unlessGone(err)
	}
	return len(batch.Receipts), nil
}

// isInFlight takes a shared lock, so that two who flush at once both see the batch land before they go on.
func isInFlight(file *os.File) bool {
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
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
