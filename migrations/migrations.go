// Package migrations holds benchd's schema as goose migrations.
package migrations

import "embed"

// Files are the migrations, numbered from 1 without gaps.
//
//go:embed *.sql
var Files embed.FS
