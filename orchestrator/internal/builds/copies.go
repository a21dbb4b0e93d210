package builds

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// Copies are one sweep file's recent builds with their libraries, kept so that
// yesterday's can be measured again after today's has overwritten it. All share
// one folder and its limit, in which a file that several builds have is stored once.
type Copies struct {
	Dir string
	// Sweep is the sweep's file. A sweep finds only its own builds, so a
	// submission cannot run another's program.
	Sweep  string
	Limit  int64
	Hashes *filehash.Cache
}

// A Copy is a kept build.
type Copy struct {
	// Hash is the build_hash of the original and of the copy.
	Hash    string `json:"hash"`
	Program string `json:"program"`
	// LibraryPath, if set, is the LD_LIBRARY_PATH under which it finds its own libraries.
	LibraryPath string `json:"library_path"`
}

// Env returns the variables that the copy needs.
func (c Copy) Env() []string {
	if c.LibraryPath == "" {
		return nil
	}
	return []string{"LD_LIBRARY_PATH=" + c.LibraryPath}
}

var hexadecimal = regexp.MustCompile(`^[0-9a-f]+$`)

// folder is where a copy lies. The file beside it, with .json, says that it is whole.
func (c Copies) folder(hash string) string {
	return filepath.Join(c.Dir, hash[:12]+"-"+filehash.Text(c.Sweep)[:12])
}

// Find returns the copy whose hash begins so, and marks it as used.
func (c Copies) Find(hash string) (found Copy, ok bool) {
	if len(hash) < 12 || len(hash) > 64 || !hexadecimal.MatchString(hash) {
		return found, false
	}
	content, err := os.ReadFile(c.folder(hash) + ".json")
	if err != nil || json.Unmarshal(content, &found) != nil || !strings.HasPrefix(found.Hash, hash) {
		return Copy{}, false
	}
	_ = os.Chtimes(c.folder(hash)+".json", time.Now(), time.Now()) // it is then only pruned sooner
	_, err = os.Stat(found.Program)
	return found, err == nil
}

// Keep copies a program that runs under this LD_LIBRARY_PATH, unless that has been done.
func (c Copies) Keep(ctx context.Context, program, libraryPath string) (Copy, error) {
	hash, err := c.Hashes.Program(ctx, program, libraryPath)
	if err != nil {
		return Copy{}, err
	}
	if found, ok := c.Find(hash); ok {
		return found, nil
	}
	if program, err = filepath.EvalSymlinks(program); err != nil {
		return Copy{}, err
	}
	files, size := filehash.ProgramFiles(program, libraryPath), int64(0)
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	if size > c.Limit {
		return Copy{}, fmt.Errorf("with its libraries it takes %.2g GB; raise BENCHD_KEEP_GB", float64(size)/receipts.BytesPerGB)
	}
	if c.Hashes.Reading != nil {
		done, err := c.Hashes.Reading(ctx, program, size)
		if err != nil {
			return Copy{}, err
		}
		defer done()
		// That has taken what reading any of its files would wait for.
		c.Hashes = &filehash.Cache{Dir: c.Hashes.Dir}
	}
	unlock, err := lock(ctx, filepath.Join(c.Dir, "lock"))
	if err != nil {
		return Copy{}, err
	}
	defer unlock()
	if found, ok := c.Find(hash); ok {
		return found, nil
	}
	defer pruneCopies(c.Dir, c.Limit)
	return c.add(ctx, hash, files, libraryPath)
}

// add lays the files out under their own absolute paths, so that what they find
// relative to themselves is the copy too.
func (c Copies) add(ctx context.Context, hash string, files []string, libraryPath string) (Copy, error) {
	folder := c.folder(hash)
	if err := errors.Join(os.RemoveAll(folder+".json"), os.RemoveAll(folder), os.MkdirAll(filepath.Join(c.Dir, objects), 0o700)); err != nil {
		return Copy{}, err
	}
	var dirs, libraryDirs []string
	for i, file := range files {
		file, err := filepath.Abs(file)
		if err == nil {
			err = c.link(ctx, file, filepath.Join(folder, file))
		}
		if err != nil {
			return Copy{}, err
		}
		if dir := filepath.Dir(file); !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
		if dir := filepath.Join(folder, filepath.Dir(file)); i > 0 && !slices.Contains(libraryDirs, dir) {
			libraryDirs = append(libraryDirs, dir)
		}
	}
	for _, dir := range dirs {
		linkNeighbours(dir, filepath.Join(folder, dir))
	}
	program, _ := filepath.Abs(files[0]) // as above
	made := Copy{Hash: hash, Program: filepath.Join(folder, program)}
	strays := func(libraryPath string) bool {
		found := filehash.ProgramFiles(made.Program, libraryPath)
		return len(found) != len(files) || slices.ContainsFunc(found, func(file string) bool { return !strings.HasPrefix(file, folder) })
	}
	if strays(libraryPath) {
		libraryPath = strings.Join(append(libraryDirs, filepath.SplitList(libraryPath)...), string(filepath.ListSeparator))
		made.LibraryPath = libraryPath
	}
	if strays(libraryPath) {
		return Copy{}, errors.New("it names its libraries' folder in a way that nothing overrides; link it with $ORIGIN, or with --enable-new-dtags")
	}
	if sum, err := c.Hashes.Program(ctx, made.Program, libraryPath); err != nil || sum != hash {
		return Copy{}, errors.Join(errors.New("the copy came out different"), err)
	}
	content, err := json.Marshal(made)
	if err != nil {
		return Copy{}, err
	}
	return made, renameio.WriteFile(folder+".json", content, 0o600)
}

// link puts a file's content at a path. The original is never linked to, since it may be overwritten in place.
func (c Copies) link(ctx context.Context, file, path string) error {
	sum, err := c.Hashes.File(ctx, file)
	if err != nil {
		return err
	}
	object := filepath.Join(c.Dir, objects, sum)
	if _, err := os.Stat(object); err != nil {
		if err := copyFile(file, object); err != nil {
			return err
		}
		if copied, err := c.Hashes.File(ctx, object); err != nil || copied != sum {
			return errors.Join(fmt.Errorf("%s changed while it was being copied", file), err, os.Remove(object))
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.Link(object, path); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithPermissions(0o500))
	if err != nil {
		return err
	}
	defer func() { _ = target.Cleanup() }() // prune takes what is left
	if _, err := io.Copy(target, source); err != nil {
		return err
	}
	return target.CloseAtomicallyReplace()
}

// linkNeighbours lets a copy find what it opens from beside itself at run time,
// such as data or a library's plug-ins. In a folder as crowded as /usr/bin,
// only libraries are likely to be that.
func linkNeighbours(original, copied string) {
	const crowded = 300
	entries, _ := os.ReadDir(original) // the copy may well do without
	for _, entry := range entries {
		if name := entry.Name(); len(entries) < crowded || strings.Contains(name, ".so") {
			_ = os.Symlink(filepath.Join(original, name), filepath.Join(copied, name)) // fails for the build's own files
		}
	}
}
