package migrations

import (
	"context"
	"database/sql"
	"embed"
	"fmt"

	"github.com/pressly/goose/v3"
)

//go:embed functions/*.sql
var functions embed.FS

// functionFiles are edited in place. Each uses only those before it.
var functionFiles = []string{"selectors", "metrics", "summaries", "points", "sides", "pairs", "omissions", "estimates", "warnings", "verdicts", "delta", "overall"}

// dropFunctions spares those of triggers, views and River, which the numbered
// files own. It does not cascade, so nothing of a user's can go with them. The
// role is that of the tables, since only an owner can drop these the next time.
const dropFunctions = `do $$ begin
	perform set_config('role', pg_get_userbyid(relowner), true) from pg_class where oid = 'benchd_private.receipts'::regclass;
	execute (select 'drop function ' || string_agg(oid::regprocedure::text, ', ') from pg_proc
		where pronamespace = 'benchd_private'::regnamespace and prorettype <> 'trigger'::regtype
			and proname not in ('observations', 'retained_since', 'tokens', 'bytes') and proname not like 'river%');
	execute (select 'drop type ' || string_agg(reltype::regtype::text, ', ') from pg_class
		where relnamespace = 'benchd_private'::regnamespace and relkind = 'c');
end $$`

// grantFunctions is for a database in which not everyone may call a new function. None has more rights than its caller.
const grantFunctions = `do $$ declare statement text; begin
	for statement in
		select format('grant execute on function %s to %s', f.oid::regprocedure, coalesce(nullif(given.grantee, 0)::regrole::text, 'public'))
		from pg_class t, aclexplode(t.relacl) given, pg_proc f
		where t.oid in ('benchd_private.receipts'::regclass, 'benchd.receipts'::regclass) and given.privilege_type = 'SELECT'
			and f.pronamespace in ('benchd'::regnamespace, 'benchd_private'::regnamespace) and f.proowner = t.relowner and not f.prosecdef
			and not has_function_privilege('public', f.oid, 'execute') and (f.pronamespace = 'benchd_private'::regnamespace or f.proname = 'overall')
	loop
		execute statement;
	end loop;
end $$`

// reloadFunctions makes the private functions anew, in one transaction. The public
// ones are replaced, which keeps users' views on them, and their grants.
func reloadFunctions(version int64) *goose.Migration {
	return goose.NewGoMigration(version, &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, dropFunctions); err != nil {
			return fmt.Errorf("%w; a view of your own may use only the schema benchd, so drop any that calls a function of benchd_private", err)
		}
		for _, name := range functionFiles {
			text, err := functions.ReadFile("functions/" + name + ".sql")
			if err == nil {
				_, err = tx.ExecContext(ctx, string(text))
			}
			if err != nil {
				return fmt.Errorf("%s.sql: %w", name, err)
			}
		}
		_, err := tx.ExecContext(ctx, grantFunctions+"; select benchd_private.summarise()")
		return err
	}}, nil)
}
