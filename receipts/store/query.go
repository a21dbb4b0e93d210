package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// A ResultWriter receives the answer to a query as it arrives.
type ResultWriter interface {
	Columns(names []string) error
	// Row gets nil for NULL, json.Number, bool, json.RawMessage for JSON and
	// arrays, and otherwise Postgres's own text.
	Row(values []any) error
}

// Query runs one SQL statement of a user's, in a read-only transaction that is
// always rolled back.
func (s *Store) Query(ctx context.Context, sql string, out ResultWriter) error {
	tx, err := s.pool.BeginTx(ctx, pgx.TxOptions{AccessMode: pgx.ReadOnly})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	// After a first query, a transaction can no longer be made read-write.
	_, err = tx.Exec(ctx, `select set_config('search_path', $1, true), set_config('timezone', 'UTC', true)`, SearchPath)
	if err != nil {
		return err
	}
	// The extended protocol refuses a second statement, such as one after COMMIT.
	described, err := tx.Conn().PgConn().Prepare(ctx, "", sql, nil)
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.Routine == "exec_parse_message" && pg.Code == "42601" {
		return &QueryError{`sql runs one statement; for several, use: psql "$(benchd db url)"`}
	}
	if err != nil {
		return explain(err)
	}
	if len(described.Fields) == 0 {
		return &QueryError{"sql is read-only and runs one statement that returns rows, such as SELECT"}
	}
	rows, err := tx.Query(ctx, sql, pgx.QueryExecModeExec)
	if err != nil {
		return explain(err)
	}
	defer rows.Close()
	// The header waits for the first row, so that a failing query prints nothing.
	more := rows.Next()
	if rows.Err() != nil {
		return explain(rows.Err())
	}
	names := make([]string, len(described.Fields))
	for i, field := range described.Fields {
		names[i] = field.Name
	}
	if err := out.Columns(names); err != nil {
		return err
	}
	for ; more; more = rows.Next() {
		values := make([]any, len(names))
		for i, raw := range rows.RawValues() {
			values[i] = decode(tx.Conn().TypeMap(), described.Fields[i].DataTypeOID, raw)
		}
		if err := out.Row(values); err != nil {
			return err
		}
	}
	return explain(rows.Err())
}

// decode types a value that arrived as text.
func decode(types *pgtype.Map, oid uint32, raw []byte) any {
	if raw == nil {
		return nil
	}
	switch oid {
	case pgtype.BoolOID:
		return string(raw) == "t"
	case pgtype.JSONOID, pgtype.JSONBOID:
		return json.RawMessage(string(raw))
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID:
		if json.Valid(raw) { // NaN and Infinity stay text
			return json.Number(raw)
		}
	case pgtype.TimestamptzOID:
		if stamp, isUTC := strings.CutSuffix(string(raw), "+00"); isUTC {
			return strings.Replace(stamp, " ", "T", 1) + "Z"
		}
	case pgtype.TextArrayOID, pgtype.Float8ArrayOID, pgtype.Int4ArrayOID, pgtype.Int8ArrayOID:
		var items []any
		if !strings.HasPrefix(string(raw), "{{") && types.Scan(oid, pgtype.TextFormatCode, raw, &items) == nil {
			if encoded, err := json.Marshal(items); err == nil {
				return json.RawMessage(encoded)
			}
		}
	}
	return string(raw)
}

// explain turns Postgres's complaint about a statement into a QueryError.
func explain(err error) error {
	pg, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || pg.Severity != "ERROR" {
		return err
	}
	message := pg.Message
	if pg.Position > 0 {
		message += fmt.Sprintf(" (at character %d)", pg.Position)
	}
	if pg.Hint != "" {
		message += "; " + pg.Hint
	} else if pg.Code == undefinedTable && strings.HasPrefix(pg.Message, "relation") {
		message += "; the views are receipts, points, latest, runs, outputs, retractions, alerts, queue and hosts"
	}
	return &QueryError{message}
}
