package backup

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts/store"
)

const mostManifestBytes = 1 << 20

// ErrNotEmpty is returned for a database that a restore would overwrite.
var ErrNotEmpty = errors.New("the database already holds runs, and a restore overwrites nothing")

// A File is a backup that has been read through once and found whole.
type File struct {
	Manifest
	archive *zip.ReadCloser
}

// Open opens and checks a backup.
func Open(path string) (*File, error) {
	archive, err := zip.OpenReader(path)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf(`%s: %w; name a file that "benchd db backup" wrote`, path, cause.Err)
	}
	if err != nil {
		return nil, fmt.Errorf(`%s: this is not a file that "benchd db backup" wrote, or it is cut short; for results, use "benchd import"`, path)
	}
	f := &File{archive: archive}
	if err := f.check(); err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// Close closes the file.
func (f *File) Close() { _ = f.archive.Close() }

func (f *File) check() error {
	err := f.read(manifestName, func(r io.Reader) error {
		return json.NewDecoder(io.LimitReader(r, mostManifestBytes)).Decode(&f.Manifest)
	})
	switch {
	case err != nil || f.Format == "" || f.SchemaVersion < 1:
		return errors.New(`the archive has no manifest that "benchd db backup" wrote; name another file`)
	case f.Format != format || f.SchemaVersion > store.SchemaVersion():
		return fmt.Errorf("a newer benchd made this backup (schema version %d, and this one knows only %d); upgrade benchd", f.SchemaVersion, store.SchemaVersion())
	}
	names := []string{manifestName}
	for _, t := range f.Tables {
		names = append(names, t.file())
	}
	for _, name := range names {
		// Reading to the end checks the entry's checksum.
		if err := f.read(name, func(r io.Reader) error { _, err := io.Copy(io.Discard, r); return err }); err != nil {
			return fmt.Errorf("%s is damaged (%w); use another copy of the backup", name, err)
		}
	}
	return nil
}

func (f *File) read(name string, use func(io.Reader) error) error {
	entry, err := f.archive.Open(name)
	if err != nil {
		return err
	}
	defer entry.Close()
	return use(entry)
}

// Restore loads the backup, whole or not at all, into a database that has no
// runs. The next store.Open migrates what an older release wrote.
func (f *File) Restore(ctx context.Context, url string) error {
	db, err := store.OpenAtVersion(ctx, url, f.SchemaVersion)
	if err != nil {
		return err
	}
	defer db.Close()
	defer db.Summarise(ctx)
	return pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, portably+"; lock table benchd_private.runs"); err != nil {
			return err
		}
		if err := f.clear(ctx, tx); err != nil {
			return err
		}
		for _, t := range f.Tables {
			if err := f.load(ctx, tx, t); err != nil {
				return fmt.Errorf("restoring the table %s: %w", t.Name, err)
			}
		}
		for name, value := range f.Sequences {
			if _, err := tx.Exec(ctx, `select setval($1::text, $2)`, pgx.Identifier{schema, name}.Sanitize(), value); err != nil {
				return err
			}
		}
		return nil
	})
}

// clear removes what a database holds before its first run, such as settings.
func (f *File) clear(ctx context.Context, tx pgx.Tx) error {
	var used, served bool
	var version int
	err := tx.QueryRow(ctx, `
		select exists (select from benchd_private.runs), exists (select from benchd.hosts where daemons > 0), max(version_id)
		from benchd_private.migrations`).Scan(&used, &served, &version)
	switch {
	case err != nil:
		return err
	case used:
		return ErrNotEmpty
	case served:
		return errors.New("a daemon is using the database, and would lose its place in the queue; stop it, restore, and start it again")
	case version != f.SchemaVersion:
		return fmt.Errorf("the backup has schema version %d and the database %d; restore into one that benchd has not opened yet, as --new-cluster makes", f.SchemaVersion, version)
	}
	for _, t := range slices.Backward(f.Tables) {
		// Immutable tables refuse a delete even when they are empty.
		if err := tx.QueryRow(ctx, "select exists (select from "+t.qualified()+")").Scan(&used); err != nil {
			return err
		}
		if used {
			if _, err := tx.Exec(ctx, "delete from "+t.qualified()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *File) load(ctx context.Context, tx pgx.Tx, t table) error {
	return f.read(t.file(), func(r io.Reader) error {
		copied, err := tx.Conn().PgConn().CopyFrom(ctx, r, t.copy("from stdin"))
		if err != nil {
			return err
		}
		if copied.RowsAffected() != t.Rows {
			return fmt.Errorf("it has %d rows, and the manifest says %d", copied.RowsAffected(), t.Rows)
		}
		_, err = tx.Exec(ctx, "analyze "+t.qualified())
		return err
	})
}
