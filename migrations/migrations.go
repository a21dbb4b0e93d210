// Package migrations holds benchd's schema as goose migrations.
package migrations

import (
	"context"
	"database/sql"
	"embed"
	"log/slog"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// Files are the migrations in SQL. With those of InGo they are numbered from 1 without gaps.
//
//go:embed *.sql
var Files embed.FS

// RiverSchema holds River's tables.
const RiverSchema = "benchd_private"

// InGo returns the migrations that SQL files cannot express. To release a change
// of the functions, add a reload, and make the one before it an empty migration.
func InGo(pool *pgxpool.Pool) []*goose.Migration {
	return []*goose.Migration{riverUpTo(8, 8, pool), reloadFunctions(15)}
}

// riverUpTo names River's version, so that a newer River changes the schema only
// through a new migration. Its steps fail in one transaction, hence RunDB.
func riverUpTo(version int64, riverVersion int, pool *pgxpool.Pool) *goose.Migration {
	return goose.NewGoMigration(version, &goose.GoFunc{RunDB: func(ctx context.Context, _ *sql.DB) error {
		migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Schema: RiverSchema, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return err
		}
		existing, err := migrator.ExistingVersions(ctx)
		if err != nil || len(existing) >= riverVersion {
			return err
		}
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, &rivermigrate.MigrateOpts{TargetVersion: riverVersion})
		return err
	}}, nil)
}
