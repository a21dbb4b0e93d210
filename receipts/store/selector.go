package store

import (
	"context"

	"github.com/benchd-dev/benchd/receipts"
)

// predicate returns the SQL test, on a receipt named r, for a selector that matches something.
func (s *Store) predicate(ctx context.Context, selector receipts.Selector) (string, error) {
	if err := s.requireMatch(ctx, selector); err != nil {
		return "", err
	}
	return s.uncheckedPredicate(ctx, selector)
}

// uncheckedPredicate has the database build the test, with every value quoted.
func (s *Store) uncheckedPredicate(ctx context.Context, selector receipts.Selector) (predicate string, err error) {
	// Compiling the functions would cost a new connection more than its whole query.
	if len(selector) == 0 {
		return "true", nil
	}
	err = s.pool.QueryRow(ctx, `select benchd_private.predicate(benchd_private.terms($1))`, receipts.Storable(selector.String())).Scan(&predicate)
	return predicate, asked(err)
}

// requireMatch returns a QueryError that names the term at fault, unless a receipt matches.
func (s *Store) requireMatch(ctx context.Context, selector receipts.Selector) error {
	if len(selector) == 0 {
		return nil
	}
	_, err := s.pool.Exec(ctx, `select benchd_private.require_match(benchd_private.terms($1))`, receipts.Storable(selector.String()))
	return asked(err)
}
