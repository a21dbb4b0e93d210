package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/benchd-dev/benchd/runners/models/cache"
)

// fruitlessTries is how many in a row may bring nothing before a download is given up.
const fruitlessTries = 3

// Download gets the files that are missing, goes on with one that was cut short, and checks each against its hash.
func (m *Model) Download(ctx context.Context, progress func(string)) error {
	for _, f := range m.files {
		if _, err := os.Stat(m.pathOf(f)); err == nil {
			continue
		}
		blob := filepath.Join(m.folder(), "blobs", f.LFS.SHA256)
		err := m.fetch(ctx, f, blob, progress)
		if err == nil {
			err = link(blob, m.pathOf(f))
		}
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			err = fmt.Errorf("the disk is full; free %s, or set HF_HUB_CACHE to a larger disk, and it goes on where it was", cache.Size(f.LFS.Size))
		}
		if err != nil {
			return fmt.Errorf("downloading %s: %w", path.Base(f.Name), err)
		}
	}
	if m.Revision != m.Commit && m.Offline == "" {
		// A cache that can only be read serves all the same.
		if refs := filepath.Join(m.folder(), "refs"); os.MkdirAll(refs, 0o755) == nil {
			_ = os.WriteFile(filepath.Join(refs, m.Revision), []byte(m.Commit), 0o644)
		}
	}
	return nil
}

func link(blob, name string) error {
	relative, _ := filepath.Rel(filepath.Dir(name), blob) // both are absolute
	if err := cmp.Or(os.MkdirAll(filepath.Dir(name), 0o755), os.Symlink(relative, name)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (m *Model) fetch(ctx context.Context, f file, blob string, progress func(string)) error {
	// huggingface_hub takes the same lock.
	lock := flock.New(filepath.Join(filepath.Dir(m.folder()), ".locks", filepath.Base(m.folder()), f.LFS.SHA256+".lock"), flock.SetPermissions(0o664))
	if err := errors.Join(os.MkdirAll(filepath.Dir(lock.Path()), 0o755), os.MkdirAll(filepath.Dir(blob), 0o755)); err != nil {
		return err
	}
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(blob); err == nil {
		return nil
	}
	partial, err := os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer partial.Close()
	t := &transfer{file: partial, size: f.LFS.Size, name: path.Base(f.Name), progress: progress}
	if t.done, err = partial.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	for fruitless, furthest := 0, t.done; t.done < t.size; {
		err := cmp.Or(m.resume(ctx, f, t), error(unreachable{io.ErrUnexpectedEOF}))
		if fruitless++; t.done > furthest {
			fruitless, furthest = 0, t.done
		}
		switch _, passing := errors.AsType[unreachable](err); {
		case t.done >= t.size:
		case !passing || ctx.Err() != nil:
			return cmp.Or(context.Cause(ctx), err)
		case fruitless == fruitlessTries:
			return fmt.Errorf("it was cut off at %s of %s (%w); the same command goes on from there", cache.Size(t.done), cache.Size(t.size), err)
		default:
			time.Sleep(time.Duration(fruitless) * time.Second)
		}
	}
	progress("checking " + t.name)
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(partial, 0, t.done)); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != f.LFS.SHA256 {
		return errors.Join(errors.New("what came does not have the SHA-256 hash that the hub lists, and was deleted; try again"), os.Remove(partial.Name()))
	}
	return cmp.Or(partial.Sync(), os.Rename(partial.Name(), blob))
}

func (m *Model) resume(ctx context.Context, f file, t *transfer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t.stall = time.AfterFunc(patience, cancel)
	defer t.stall.Stop()
	response, err := m.get(ctx, (&url.URL{Path: m.Repository + "/resolve/" + m.Commit + "/" + f.Name}).EscapedPath(), t.done)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent {
		t.done = 0
	}
	_, err = io.Copy(t, io.LimitReader(response.Body, t.size-t.done))
	if _, local := errors.AsType[*fs.PathError](err); err != nil && !local {
		return unreachable{err}
	}
	return err
}

// A transfer writes a file, and tells how far it is.
type transfer struct {
	file       *os.File
	name       string
	done, size int64
	progress   func(string)
	told       time.Time
	stall      *time.Timer
}

func (t *transfer) Write(p []byte) (int, error) {
	t.stall.Reset(patience)
	n, err := t.file.WriteAt(p, t.done)
	if t.done += int64(n); time.Since(t.told) > 2*time.Second {
		t.told = time.Now()
		t.progress(fmt.Sprintf("downloading %s: %d%% of %s", t.name, 100*t.done/t.size, cache.Size(t.size)))
	}
	return n, err
}
