// Package backup copies a whole benchd database to a file and back.
//
// A backup is a zip archive: manifest.json, and each table in the text format
// of COPY. It holds no SQL, since the migrations make the schema. Unlike with
// pg_dump, no program has to match the server's version or be handed a password.
package backup

import (
	"archive/zip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts/store"
)

const (
	format       = "benchd backup 1"
	manifestName = "manifest.json"
	schema       = "benchd_private"
)

// A Manifest says what a backup holds.
type Manifest struct {
	Format        string    `json:"format"`
	SchemaVersion int       `json:"schema_version"`
	MadeAt        time.Time `json:"made_at"`
	// Tables come after those that they refer to.
	Tables    []table          `json:"tables"`
	Sequences map[string]int64 `json:"sequences"`
}

type table struct {
	Name    string   `json:"name"`
	Columns []string `json:"columns"`
	Rows    int64    `json:"rows"`
}

// Receipts returns how many there are in the backup.
func (m Manifest) Receipts() int64 {
	if i := slices.IndexFunc(m.Tables, func(t table) bool { return t.Name == "receipts" }); i >= 0 {
		return m.Tables[i].Rows
	}
	return 0
}

func (t table) file() string { return t.Name + ".copy" }

func (t table) qualified() string { return pgx.Identifier{schema, t.Name}.Sanitize() }

func (t table) copy(direction string) string {
	columns := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		columns[i] = pgx.Identifier{column}.Sanitize()
	}
	return fmt.Sprintf("copy %s (%s) %s", t.qualified(), strings.Join(columns, ", "), direction)
}

// portably makes values print in full, and in forms that any server reads.
const portably = `set local datestyle = iso; set local intervalstyle = postgres; set local timezone = utc; set local extra_float_digits = 3;
	set local client_encoding = utf8; set local statement_timeout = 0; set local idle_in_transaction_session_timeout = 0`

// Write writes the database as it is at one moment. Runs may go on meanwhile.
func Write(ctx context.Context, db *store.Store, w io.Writer) (Manifest, error) {
	manifest := Manifest{Format: format, MadeAt: time.Now().UTC().Truncate(time.Second)}
	archive := zip.NewWriter(w)
	create := func(name string) (io.Writer, error) {
		return archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: manifest.MadeAt})
	}
	err := pgx.BeginTxFunc(ctx, db.Pool(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) (err error) {
		if _, err := tx.Exec(ctx, portably); err != nil {
			return err
		}
		if manifest.Tables, err = tablesOf(ctx, tx); err != nil {
			return err
		}
		for i, t := range manifest.Tables {
			entry, err := create(t.file())
			if err != nil {
				return err
			}
			copied, err := tx.Conn().PgConn().CopyTo(ctx, entry, t.copy("to stdout"))
			if err != nil {
				return fmt.Errorf("copying the table %s: %w", t.Name, err)
			}
			manifest.Tables[i].Rows = copied.RowsAffected()
		}
		return tx.QueryRow(ctx, `
			select (select max(version_id) from benchd_private.migrations), coalesce(json_object_agg(sequencename, last_value), '{}')
			from pg_sequences where schemaname = $1 and last_value is not null and sequencename not like 'migrations%'`, schema).
			Scan(&manifest.SchemaVersion, &manifest.Sequences)
	})
	if err != nil {
		return manifest, err
	}
	entry, err := create(manifestName)
	if err != nil {
		return manifest, err
	}
	if err := json.NewEncoder(entry).Encode(manifest); err != nil {
		return manifest, err
	}
	return manifest, archive.Close()
}

// tablesOf asks the catalogue, so that a new table cannot be forgotten. It leaves
// out the lists of migrations, what is made again from the receipts, and what is too fleeting for Postgres to log.
func tablesOf(ctx context.Context, tx pgx.Tx) ([]table, error) {
	rows, _ := tx.Query(ctx, `
		with recursive depths (oid, depth) as (
			select oid, 0 from pg_class
			where relnamespace = $1::text::regnamespace and relkind = 'r' and relpersistence = 'p' and relname not in ('migrations', 'river_migration')
			union
			select conrelid, depth + 1 from depths join pg_constraint on confrelid = depths.oid and conrelid <> confrelid
			where connamespace = $1::text::regnamespace and depth < 100
		)
		select relname, array(select attname::text from pg_attribute
			where attrelid = oid and attnum > 0 and not attisdropped and attgenerated = '' order by attnum), 0
		from depths join pg_class using (oid) where relpersistence = 'p' and relname <> 'summaries' group by oid, relname order by max(depth), relname`, schema)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[table])
}
