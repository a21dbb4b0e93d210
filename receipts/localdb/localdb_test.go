package localdb

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

func ask(t *testing.T, c Cluster, sql string) (answer string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), c.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return string(results[len(results)-1].Rows[0][0])
}

func TestAClusterFromNothingToKill9AndBack(t *testing.T) {
	for name, folder := range map[string]string{"a short home": "h", "a long and odd home": "it's a home, " + strings.Repeat("long", 30)} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PGPORT", "1")
			t.Setenv("TZ", "Asia/Tokyo")
			c := In(filepath.Join(t.TempDir(), folder))
			t.Cleanup(func() { _, _ = c.Stop(context.WithoutCancel(t.Context())) })
			var starters sync.WaitGroup
			for range 4 {
				starters.Go(func() {
					if err := c.Start(t.Context()); err != nil {
						t.Error(err)
					}
				})
			}
			starters.Wait()
			const settings = `create table t as select 'kept' as v;
				select concat_ws('|', current_setting('listen_addresses'), current_setting('timezone'), current_setting('is_superuser'))`
			if got := ask(t, c, settings); got != "|UTC|off" {
				t.Errorf("settings are %s", got)
			}
			if err := checkPrivate(filepath.Dir(c.socketDir())); err != nil {
				t.Error(err)
			}

			if err := syscall.Kill(c.serverPID(), syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			if err := c.Start(t.Context()); err != nil {
				t.Fatal(err)
			}
			if got := ask(t, c, "select v from t"); got != "kept" {
				t.Errorf("got %s", got)
			}
			for _, want := range []bool{true, false} {
				if wasRunning, err := c.Stop(t.Context()); err != nil || wasRunning != want || c.Running(t.Context()) {
					t.Errorf("Stop gives %v (%v), want %v", wasRunning, err, want)
				}
			}

			if err := os.WriteFile(filepath.Join(c.dataDir(), "PG_VERSION"), []byte("9\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			if err := c.Start(t.Context()); err == nil || !strings.Contains(err.Error(), "made by Postgres 9") {
				t.Errorf("another version's cluster gives %v", err)
			}
		})
	}
}

func TestAFolderThatOthersCanEnterIsRefused(t *testing.T) {
	c := In(t.TempDir())
	if os.Mkdir(c.dir, 0o700) != nil || os.Chmod(c.dir, 0o755) != nil {
		t.Fatal("the folder cannot be made")
	}
	if err := c.Start(t.Context()); err == nil || !strings.Contains(err.Error(), "chmod 700") {
		t.Error(err)
	}
}
