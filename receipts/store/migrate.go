package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/benchd-dev/benchd/migrations"
)

const (
	versionTable = "benchd_private.migrations"
	// migrationLock is "benchd" in ASCII.
	migrationLock = 0x62656e636864
	// One connection holds the lock, one is goose's, and one River's.
	connectionsToMigrate = 3
	lockPatience         = 5 * time.Minute
	// Verdicts use bit_count, and nothing older has been tried.
	oldestPostgres = 15
	undefinedTable = "42P01"
)

// SchemaVersion is the newest that this benchd knows.
func SchemaVersion() int {
	files, _ := fs.Glob(migrations.Files, "*.sql") // the pattern is well formed
	return len(files) + len(migrations.InGo(nil))
}

var errOutdated = errors.New("upgrade benchd")

// IsOutdated reports whether an error comes of a newer benchd having migrated
// the database, before it was opened or while a daemon was using it.
func IsOutdated(err error) bool {
	pg, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pg.ConstraintName == "current_daemon" || errors.Is(err, errOutdated)
}

func (s *Store) migrate(ctx context.Context, wanted int) error {
	for began := time.Now(); time.Since(began) < lockPatience; {
		// The usual case costs one query, takes no lock and needs no right to write.
		version, err := schemaVersion(ctx, s.pool)
		switch {
		case err != nil:
			return fmt.Errorf("reaching Postgres: %w; check --db or BENCHD_DB", err)
		case version > SchemaVersion():
			return fmt.Errorf("the database has schema version %d and this benchd knows only %d; %w", version, SchemaVersion(), errOutdated)
		case version >= wanted:
			return nil
		}
		locked, err := s.tryToMigrate(ctx, wanted)
		if err != nil {
			return fmt.Errorf("migrating the database: %w%s", err, remedyFor(err))
		}
		if locked {
			return nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(200 * time.Millisecond):
		}
	}
	return fmt.Errorf("another benchd has been migrating the database for %s; try again when it is done", lockPatience)
}

func remedyFor(err error) string {
	const notAllowed, hasDependents, notSupported = "42501", "2BP01", "0A000"
	switch pg, ok := errors.AsType[*pgconn.PgError](err); {
	case !ok:
	case pg.Code == notAllowed:
		return "; the database's owner has to run this version of benchd once, with any command"
	case pg.Code == hasDependents || pg.Code == notSupported:
		return "; an object of your own is in the way. Drop or detach it, and the next command finishes the upgrade"
	}
	return ""
}

// tryToMigrate holds the lock in a transaction, which a pooler keeps on one
// connection. Waiting for it there would use up the connections that its holder needs.
func (s *Store) tryToMigrate(ctx context.Context, wanted int) (locked bool, err error) {
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, "select pg_try_advisory_xact_lock($1), set_config('idle_in_transaction_session_timeout', '0', true)", migrationLock).Scan(&locked, nil)
		if err != nil || !locked {
			return err
		}
		if s.pooled {
			if err := checkRoomToMigrate(ctx, s.pool); err != nil {
				return err
			}
		}
		if err := createSchemas(ctx, s.pool); err != nil {
			return err
		}
		return applyMigrations(ctx, s.pool, wanted)
	})
	return locked, err
}

func schemaVersion(ctx context.Context, pool *pgxpool.Pool) (version int, err error) {
	err = pool.QueryRow(ctx, "select coalesce(max(version_id), 0) from "+versionTable).Scan(&version)
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.Code == undefinedTable {
		return 0, nil
	}
	return version, err
}

func createSchemas(ctx context.Context, pool *pgxpool.Pool) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		var major int
		var encoding string
		err := tx.QueryRow(ctx, "select current_setting('server_version_num')::int / 10000, current_setting('server_encoding')").Scan(&major, &encoding)
		switch {
		case err != nil:
			return err
		case major < oldestPostgres:
			return fmt.Errorf("the server is Postgres %d; benchd needs %d or later", major, oldestPostgres)
		case encoding != "UTF8":
			return fmt.Errorf("its encoding is %s; create one with ENCODING 'UTF8'", encoding)
		}
		_, err = tx.Exec(ctx, "create schema if not exists benchd; create schema if not exists benchd_private")
		return err
	})
}

func applyMigrations(ctx context.Context, pool *pgxpool.Pool, version int) error {
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, db, migrations.Files,
		goose.WithTableName(versionTable), goose.WithGoMigrations(migrations.InGo(pool)...))
	if err != nil {
		return err
	}
	_, err = provider.UpTo(ctx, int64(version))
	return err
}
