// Package access says who may read and write through benchd's HTTP server.
package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/benchd-dev/benchd/receipts/store"
)

// A Token describes a secret that is known to its holder alone.
type Token struct {
	Name      string     `json:"name"`
	MayWrite  bool       `json:"may_write"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

// A Session is what a browser keeps in place of a token. Cookies reach every
// port of a host, so one must not give away the token, which can do more.
type Session string

// SessionOf derives the session, which any daemon can then check.
func SessionOf(secret string) Session {
	sum := sha256.Sum256([]byte("benchd session\n" + secret))
	return Session(hex.EncodeToString(sum[:]))
}

// A digest is what is stored. It gives away neither the session nor the token.
type digest = [sha256.Size]byte

func (s Session) digest() digest { return sha256.Sum256([]byte(s)) }

// Create makes a token and returns its secret. A lifetime of 0 has no end.
func Create(ctx context.Context, db *store.Store, name string, mayWrite bool, lifetime time.Duration) (secret string, err error) {
	tokenName := regexp.MustCompile(`^[\pL\pN][\pL\pN._@-]*$`)
	if !tokenName.MatchString(name) || utf8.RuneCountInString(name) > 64 {
		return "", &store.QueryError{Message: fmt.Sprintf("%q cannot name a token; use up to 64 letters, digits and . _ @ -", name)}
	}
	// The prefix lets people and scanners tell what a leaked secret is.
	secret = "benchd_" + strings.ToLower(rand.Text())
	sum := SessionOf(secret).digest()
	tag, err := db.Pool().Exec(ctx, `
		insert into benchd_private.tokens (name, digest, may_write, expires_at) values ($1, $2, $3, now() + nullif($4::interval, '0'))
		on conflict (name) do nothing`, name, sum[:], mayWrite, lifetime)
	if err == nil && tag.RowsAffected() == 0 {
		err = &store.QueryError{Message: fmt.Sprintf("there is a token named %s already; choose another name, or first run: benchd token revoke %[1]s", name)}
	}
	return secret, err
}

const selectTokens = `select name, may_write, created_at, expires_at from benchd_private.tokens `

// List returns the tokens by name, expired ones included.
func List(ctx context.Context, db *store.Store) ([]Token, error) {
	rows, _ := db.Pool().Query(ctx, selectTokens+`order by name`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Token])
}

// Revoke ends a token, and with it the browsers' sessions.
func Revoke(ctx context.Context, db *store.Store, name string) error {
	tag, err := db.Pool().Exec(ctx, `delete from benchd_private.tokens where name = $1`, name)
	if err == nil && tag.RowsAffected() == 0 {
		err = &store.QueryError{Message: fmt.Sprintf(`no token is named %q; "benchd token ls" lists them`, name)}
	}
	return err
}
