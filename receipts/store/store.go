// Package store keeps receipts in Postgres and asks it about them.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// SearchPath puts the SQL interface in reach without its schema's name.
const SearchPath = "benchd,public"

const (
	connectTimeout = 10 * time.Second
	closeTimeout   = time.Second
)

// A Store is a connection to a database whose schema is up to date. It is safe
// for concurrent use.
type Store struct {
	pool   *pgxpool.Pool
	pooled bool
}

// A QueryError is a fault in what was asked, and not in the database.
type QueryError struct{ Message string }

func (e *QueryError) Error() string { return e.Message }

// Open connects to the database at url and migrates it.
func Open(ctx context.Context, url string) (*Store, error) {
	return OpenAtVersion(ctx, url, SchemaVersion())
}

// OpenAtVersion migrates no further than an earlier release did, for loading its backup.
func OpenAtVersion(ctx context.Context, url string, version int) (*Store, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// pgx's own message quotes the URL, and cannot always find the password in a broken one.
		return nil, &QueryError{"the database URL cannot be read; write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded"}
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = connectTimeout
	}
	config.MaxConns = max(config.MaxConns, connectionsToMigrate+1)
	config.ConnConfig.RuntimeParams["application_name"] = "benchd"
	s, err := connect(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("reaching Postgres: %w; check --db or BENCHD_DB", err)
	}
	if err := s.migrate(ctx, version); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func connect(ctx context.Context, config *pgxpool.Config) (_ *Store, err error) {
	s := &Store{}
	if s.pool, err = pgxpool.NewWithConfig(ctx, config.Copy()); err != nil {
		return nil, err
	}
	if s.pooled, err = behindPooler(ctx, s.pool); err != nil {
		s.Close()
		return nil, err
	}
	if s.pooled {
		s.Close()
		config.ConnConfig.DefaultQueryExecMode = pooledMode
		s.pool, err = pgxpool.NewWithConfig(ctx, config)
	}
	return s, err
}

// Close ends the store's connections, and does not wait for a server that hangs.
func (s *Store) Close() {
	closed := make(chan struct{})
	go func(pool *pgxpool.Pool) {
		pool.Close()
		close(closed)
	}(s.pool)
	select {
	case <-closed:
	case <-time.After(closeTimeout):
	}
}

// Pool returns the connections, for the queue that shares the database.
func (s *Store) Pool() *pgxpool.Pool { return s.pool }

// ServerVersion returns the version of Postgres.
func (s *Store) ServerVersion(ctx context.Context) (version string, err error) {
	err = s.pool.QueryRow(ctx, "show server_version").Scan(&version)
	return version, err
}

// asked turns the errors that benchd's SQL functions raise about their
// arguments into QueryErrors.
func asked(err error) error {
	const noDataFound, invalidParameter = "P0002", "22023"
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && (pg.Code == noDataFound || pg.Code == invalidParameter) {
		return &QueryError{pg.Message}
	}
	return err
}
