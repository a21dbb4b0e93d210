// Package storetest gives tests empty databases on a real Postgres.
package storetest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts/localdb"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

var (
	home      string
	databases atomic.Int64
	start     = sync.OnceValue(func() (err error) {
		if home, err = os.MkdirTemp("", "benchd-test-"); err != nil {
			return err
		}
		return localdb.In(home).Start(context.Background())
	})
)

// Main runs a package's tests and then removes the cluster, if they used it.
func Main(m *testing.M) int {
	defer stop()
	return m.Run()
}

func stop() {
	if home != "" {
		_, _ = localdb.In(home).Stop(context.Background())
		_ = os.RemoveAll(home)
	}
}

// URL returns the address of a new, empty database, for a role that owns it
// and is no superuser.
func URL(t testing.TB) string {
	t.Helper()
	return copyOf(t, "template1")
}

// MigratedURL is URL for a database that benchd has opened once. Copying one is
// several times quicker than migrating.
func MigratedURL(t testing.TB) string {
	t.Helper()
	if err := makeTemplate(); err != nil {
		t.Fatal(err)
	}
	return copyOf(t, template)
}

func copyOf(t testing.TB, from string) string {
	t.Helper()
	url, err := create(t.Context(), fmt.Sprint("test", databases.Add(1)), from)
	if err != nil {
		t.Fatal(err)
	}
	return url
}

const template = "migrated"

var makeTemplate = sync.OnceValue(func() error {
	url, err := create(context.Background(), template, "template1")
	if err != nil {
		return err
	}
	db, err := store.Open(context.Background(), url)
	if err == nil {
		db.Close()
	}
	return err
})

func create(ctx context.Context, name, from string) (string, error) {
	if err := start(); err != nil {
		return "", err
	}
	url := localdb.In(home).URL()
	conn, err := pgx.Connect(ctx, strings.Replace(url, "user=benchd", "user=postgres", 1))
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "create database "+name+" owner benchd template "+from)
	return strings.Replace(url, "///benchd", "///"+name, 1), err
}

// Open returns a store on a new database, and that database's address.
func Open(t testing.TB) (*store.Store, string) {
	t.Helper()
	url := MigratedURL(t)
	db, err := store.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	return db, url
}

// Programs returns the folder of the server programs of one major version.
func Programs(t testing.TB, major int) string {
	t.Helper()
	for _, dir := range userdirs.ToolDirs(fmt.Sprint("postgresql-", major)) {
		if _, err := os.Stat(filepath.Join(dir, "initdb")); err == nil {
			return dir
		}
	}
	t.Fatalf(`Postgres %d is not installed; run "make test"`, major)
	return ""
}
