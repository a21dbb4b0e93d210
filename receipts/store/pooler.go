package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A transaction pooler may give each transaction to another server process. So
// behind any pooler, nothing may outlast a transaction: no prepared statement,
// not even an unnamed one between two round trips, no setting and no LISTEN.
const pooledMode = pgx.QueryExecModeCacheDescribe

// behindPooler relies on a pooler making up the process ID that it greets a client with.
func behindPooler(ctx context.Context, pool *pgxpool.Pool) (pooled bool, err error) {
	err = pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		var pid uint32
		err := conn.QueryRow(ctx, "select pg_backend_pid()", pgx.QueryExecModeExec).Scan(&pid)
		pooled = pid != conn.Conn().PgConn().PID()
		return err
	})
	return pooled, err
}

// Pooled reports whether the connections go through a pooler, such as PgBouncer.
func (s *Store) Pooled() bool { return s.pooled }

// replanned is the mode of a query whose best plan depends on its arguments, or whose text is seldom the same.
func (s *Store) replanned() pgx.QueryExecMode {
	if s.pooled {
		return pooledMode
	}
	return pgx.QueryExecModeDescribeExec
}

// checkRoomToMigrate keeps a migration from waiting half done for a connection that it holds itself.
func checkRoomToMigrate(ctx context.Context, pool *pgxpool.Pool) error {
	brief, cancel := context.WithTimeout(ctx, pool.Config().ConnConfig.ConnectTimeout)
	defer cancel()
	err := pgx.BeginFunc(brief, pool, func(pgx.Tx) error { return pool.Ping(brief) })
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("it takes %d connections at once, and the pooler gives fewer; run this command once with --db set to Postgres's direct address", connectionsToMigrate)
	}
	return err
}
