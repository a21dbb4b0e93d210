-- +goose Up

-- A run's plain results, so that a comparison of thousands of series need not read their every receipt.
-- The first five arrays have an element for each workload and context. They are null while the run is due.
create table benchd_private.summaries (
    run_id       integer primary key references benchd_private.runs,
    due          boolean not null default true,
    -- When the last of its receipts was measured.
    newest       timestamptz,
    workload_ids integer[],
    context_ids  integer[],
    times        timestamptz[],
    n_oks        integer[],
    medians      double precision[],
    -- The workloads that have a warning, and those whose results only the receipts tell.
    warned_ids   integer[],
    other_ids    integer[]
);
create index on benchd_private.summaries (run_id) where due;
insert into benchd_private.summaries (run_id) select id from benchd_private.runs;

-- Whoever could read or write receipts before still can.
-- +goose StatementBegin
do $$
declare
    model constant pg_class := (select c from pg_class c where oid = 'benchd_private.unchecked_runs'::regclass);
    given record;
begin
    execute format('alter table benchd_private.summaries owner to %s', model.relowner::regrole);
    for given in select * from aclexplode(model.relacl) loop
        execute format('grant %s on benchd_private.summaries to %s', given.privilege_type, coalesce(nullif(given.grantee, 0)::regrole::text, 'public'));
    end loop;
end $$;
-- +goose StatementEnd

-- Triggers make a run due, so that no writer can forget it. The row is locked even if it is due
-- already, so that no summary is made before the receipts behind the change are visible.
-- +goose StatementBegin
create function benchd_private.outdate_summaries() returns trigger language plpgsql as $$
declare
    run_ids integer[];
begin
    if tg_table_name = 'receipts' then
        run_ids := array(select distinct run_id from changed);
    else
        run_ids := array(select distinct r.run_id from changed join benchd_private.receipts r on r.id = changed.receipt_id);
    end if;
    insert into benchd_private.summaries (run_id) select unnest(run_ids) order by 1
    on conflict (run_id) do update set due = true, newest = null, workload_ids = null, context_ids = null, times = null,
        n_oks = null, medians = null, warned_ids = null, other_ids = null
    where not summaries.due;
    return null;
end $$;
-- +goose StatementEnd

create trigger outdate_added after insert on benchd_private.receipts
referencing new table as changed for each statement execute function benchd_private.outdate_summaries();
create trigger outdate_retracted after insert on benchd_private.retractions
referencing new table as changed for each statement execute function benchd_private.outdate_summaries();
create trigger outdate_reinstated after update on benchd_private.retractions
referencing new table as changed for each statement execute function benchd_private.outdate_summaries();

-- Workloads pair by this, if no key that they have is free to differ.
alter table benchd_private.workloads add column pairing_key uuid generated always as (md5(metric || better || significant::text)::uuid) stored;
