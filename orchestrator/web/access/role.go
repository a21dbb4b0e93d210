package access

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/benchd-dev/benchd/receipts/store"
)

// secretTables are those that a reader may not read. A migration that adds one
// also has to revoke what the default privileges give on it.
const secretTables = "benchd_private.tokens"

// The functions of the schema benchd run with their caller's rights, and so do
// benchd's commands, so a reader needs the private tables too.
const (
	grantReading = `
		grant usage on schema benchd, benchd_private to ROLE;
		grant select on all tables in schema benchd, benchd_private to ROLE;
		grant execute on all functions in schema benchd, benchd_private to ROLE;
		alter default privileges in schema benchd, benchd_private grant select on tables to ROLE;
		revoke all on ` + secretTables + ` from ROLE`
	revokeReading = `
		alter default privileges in schema benchd, benchd_private revoke select on tables from ROLE;
		revoke select on all tables in schema benchd, benchd_private from ROLE;
		revoke execute on all functions in schema benchd, benchd_private from ROLE;
		revoke usage on schema benchd, benchd_private from ROLE`
)

// quotedRole refuses what Postgres would cut short, or take for every role.
func quotedRole(name string) (string, error) {
	roleName := regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@-]*$`)
	if !roleName.MatchString(name) || len(name) > 63 || name == "public" || name == "none" || strings.HasPrefix(name, "pg_") {
		return "", &store.QueryError{Message: fmt.Sprintf("%q cannot name a role; choose a name such as analyst or grafana", name)}
	}
	return pgx.Identifier{name}.Sanitize(), nil
}

// CreateReader makes a role that can log in, and returns its password, or ""
// if the role is there already. It gives the role no right to anything.
func CreateReader(ctx context.Context, admin *pgx.Conn, name string) (password string, err error) {
	role, err := quotedRole(name)
	if err != nil {
		return "", err
	}
	var exists bool
	if err := admin.QueryRow(ctx, `select exists (select from pg_roles where rolname = $1)`, name).Scan(&exists); err != nil || exists {
		return "", err
	}
	password = rand.Text()
	verifier, err := scramVerifier(password)
	if err != nil {
		return "", err
	}
	statements := func(password string) string {
		return fmt.Sprintf("create role %[1]s login password '%[2]s';\nalter role %[1]s set search_path = %[3]s;\nalter role %[1]s set statement_timeout = '5min';",
			role, password, store.SearchPath)
	}
	_, err = admin.Exec(ctx, statements(verifier))
	const insufficientPrivilege = "42501"
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.Code == insufficientPrivilege {
		return "", fmt.Errorf("there is no role %s, and %s may not create roles. Have the server's administrator run this, with a password of their choosing, and then run this command again:\n%s",
			name, admin.Config().User, statements("PASSWORD"))
	}
	return password, err
}

// scramVerifier returns what Postgres stores for a password (RFC 5802), so that
// the password itself cannot reach the server's log.
func scramVerifier(password string) (string, error) {
	const iterations = 4096
	salt := []byte(rand.Text())
	salted, err := pbkdf2.Key(sha256.New, password, salt, iterations, sha256.Size)
	keyed := func(text string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	storedKey, encode := sha256.Sum256(keyed("Client Key")), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", iterations, encode(salt), encode(storedKey[:]), encode(keyed("Server Key"))), err
}

// GrantReading lets a role read all but the tokens, also what later releases
// add. It refuses a role that could do more than that, itself or as another.
func GrantReading(ctx context.Context, db *store.Store, name string) error {
	return asOwner(ctx, db, name, grantReading, func(tx pgx.Tx) error {
		var through *string
		err := tx.QueryRow(ctx, `
			select min(other.rolname) from pg_roles other
			where pg_has_role($1, other.oid, 'member') and (
				other.rolsuper or other.rolreplication or other.rolcreaterole
				or other.rolname in ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program')
				or other.oid = (select datdba from pg_database where datname = current_database())
				or exists (select from unnest(string_to_array($2, ', ')) secret where has_any_column_privilege(other.oid, secret, 'select'))
				or exists (select from pg_class where relnamespace in ('benchd'::regnamespace, 'benchd_private'::regnamespace) and relkind in ('r', 'p', 'v')
					and (relowner = other.oid or has_table_privilege(other.oid, oid, 'delete, truncate, trigger') or has_any_column_privilege(other.oid, oid, 'insert, update'))))`,
			name, secretTables).Scan(&through)
		if err == nil && through != nil {
			return &store.QueryError{Message: fmt.Sprintf("%s would not be read-only, since the rights of %s go further; choose a new role", name, *through)}
		}
		return err
	})
}

// RevokeReading takes back what GrantReading gave. The role stays.
func RevokeReading(ctx context.Context, db *store.Store, name string) error {
	return asOwner(ctx, db, name, revokeReading, func(pgx.Tx) error { return nil })
}

// asOwner changes a role's rights as the owner of benchd's tables, since default
// privileges hold only for what their giver creates.
func asOwner(ctx context.Context, db *store.Store, name, statements string, check func(pgx.Tx) error) error {
	role, err := quotedRole(name)
	if err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
		var owner string
		var allowed, exists bool
		err := tx.QueryRow(ctx, `
			select pg_get_userbyid(relowner), pg_has_role(relowner, 'member'), exists (select from pg_roles where rolname = $1)
			from pg_class where oid = 'benchd.receipts'::regclass`, name).Scan(&owner, &allowed, &exists)
		switch {
		case err != nil:
			return err
		case !allowed:
			return &store.QueryError{Message: fmt.Sprintf("only the owner of benchd's tables can do this; connect as %s", owner)}
		case !exists:
			return &store.QueryError{Message: "there is no role " + name}
		case owner == name:
			return &store.QueryError{Message: name + " owns benchd's tables, and has to write to them; choose a new role"}
		}
		if _, err := tx.Exec(ctx, "set local role "+pgx.Identifier{owner}.Sanitize()+";"+strings.ReplaceAll(statements, "ROLE", role)); err != nil {
			return err
		}
		return check(tx)
	})
}
