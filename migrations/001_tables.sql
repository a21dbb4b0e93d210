-- +goose Up

-- The schemas benchd and benchd_private exist already: goose keeps its own
-- table in the second.
--
-- Receipts are many and their conditions few, so each set of conditions is
-- stored once: the half that names a series in workloads, and the half that
-- changes along it in contexts. A "key" is a hash that the client computes.

create table benchd_private.condition_keys (
    key   text collate "C" primary key,
    class text not null check (class in ('workload', 'machine', 'build', 'environment'))
);

create table benchd_private.workloads (
    id          integer generated always as identity primary key,
    key         uuid  not null unique,
    -- Workloads that differ only in settings left at their default are one series.
    series      uuid  not null,
    metric      text  not null,
    better      text  not null check (better in ('higher', 'lower')),
    lane        text  not null,
    conditions  jsonb not null,
    significant jsonb not null,
    -- Named columns give the planner the statistics that jsonb lacks.
    runner      text generated always as (conditions ->> 'runner') stored,
    test        text generated always as (conditions ->> 'test') stored,
    model       text generated always as (conditions ->> 'model') stored,
    quant       text generated always as (conditions ->> 'quant') stored,
    host        text generated always as (conditions ->> 'host') stored,
    gpu         text generated always as (conditions ->> 'gpu') stored
);
create index on benchd_private.workloads (series);
create index on benchd_private.workloads using hash (model);
create index on benchd_private.workloads using gin (conditions jsonb_path_ops);

create table benchd_private.contexts (
    id         integer generated always as identity primary key,
    key        uuid  not null unique,
    conditions jsonb not null
);
create index on benchd_private.contexts using gin (conditions jsonb_path_ops);

create table benchd_private.commands (
    id     integer generated always as identity primary key,
    key    uuid   not null unique,
    argv   text[] not null,
    env    text[] not null,
    -- The observations that say which git ref the program was built from.
    origin jsonb  not null
);

-- As jsonb, a receipt's observations would take more room than all the rest of
-- it. So it keeps only their numbers, as the figures that fill in a form.
create table benchd_private.forms (
    id    integer generated always as identity primary key,
    key   uuid   not null unique,
    -- Of the figures, in their order.
    names text[] not null,
    -- The observations that are not numbers, or do not vary between launches.
    fixed jsonb  not null
);

-- +goose StatementBegin
create function benchd_private.observations(fixed jsonb, names text[], figures text) returns jsonb
language sql immutable parallel safe as $$
    select fixed || coalesce(jsonb_object_agg(name, figure::numeric), '{}') from unnest(names, string_to_array(figures, ',')) as filled (name, figure)
$$;
-- +goose StatementEnd

-- The receipts of one launch share its output. Postgres compresses it.
create table benchd_private.outputs (
    key       uuid primary key,
    stored_at timestamptz not null default now(),
    stdout    text not null,
    stderr    text not null,
    telemetry json
);
create index on benchd_private.outputs (stored_at);

create table benchd_private.retention (
    only_row       boolean primary key default true check (only_row),
    -- Null keeps outputs for ever.
    days           integer check (days > 0),
    pruned_at      timestamptz,
    -- The id of the last run to lose an output so. Later ones have to have theirs.
    pruned_through integer
);
insert into benchd_private.retention default values;

create table benchd_private.runs (
    id          integer generated always as identity primary key,
    name        text collate "C" not null unique,
    kind        text not null check (kind in ('run', 'ab', 'import')),
    sweep       text,
    file        text,
    source      text,
    command     text[],
    host        text,
    note        text,
    rounds      integer,
    label_keys  text[] not null,
    started_at  timestamptz not null,
    finished_at timestamptz,
    interrupted boolean not null default false
);

-- Wide fixed-size columns come first, so that none needs padding.
create table benchd_private.receipts (
    measured_at  timestamptz,
    value        double precision,
    peak_mem_gb  double precision,
    mfu_percent  double precision,
    run_id       integer not null references benchd_private.runs,
    workload_id  integer not null references benchd_private.workloads,
    context_id   integer not null references benchd_private.contexts,
    command_id   integer references benchd_private.commands,
    form_id      integer references benchd_private.forms,
    round        integer,
    digest       uuid not null,
    output_key   uuid,
    id           text collate "C" primary key,
    status       text not null check (status in ('ok', 'failed', 'timeout', 'skipped', 'invalid')),
    label        text,
    reason       text,
    note         text,
    samples      double precision[],
    warnings     text[],
    figures      text,
    constraint ok_has_value check (status <> 'ok' or value is not null)
);
create index on benchd_private.receipts (workload_id, measured_at nulls first);
create index on benchd_private.receipts (measured_at desc nulls last);
create index on benchd_private.receipts (run_id);
create index on benchd_private.receipts (run_id) where status <> 'ok';
create index on benchd_private.receipts (context_id);
create index on benchd_private.receipts (left(label, 100));

create table benchd_private.retractions (
    id           bigint generated always as identity primary key,
    receipt_id   text collate "C" not null references benchd_private.receipts,
    reason       text not null check (reason <> ''),
    retracted_by text not null,
    retracted_at timestamptz not null default now(),
    undone_at    timestamptz
);
create unique index on benchd_private.retractions (receipt_id) where undone_at is null;

-- What ab concluded. Its intervals depend on when it stopped, so they are kept
-- and not computed again. They hold for exactly the receipts listed.
create table benchd_private.verdicts (
    run_id             integer not null references benchd_private.runs,
    position           integer not null,
    report_rows        integer not null,
    base_receipts      text[] collate "C" not null,
    candidate_receipts text[] collate "C" not null,
    comparison         jsonb not null,
    primary key (run_id, position)
);

-- +goose StatementBegin
create function benchd_private.refuse_change() returns trigger language plpgsql as $$
begin
    raise exception 'receipts are immutable: % on % is refused', tg_op, tg_table_name
        using errcode = 'restrict_violation',
              hint = 'To take a receipt out of the statistics, run: benchd retract ID --reason TEXT';
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
do $$
declare
    guard record;
begin
    for guard in
        select * from (values
            ('receipts', 'update'), ('workloads', 'update'), ('contexts', 'update'), ('condition_keys', 'update'),
            ('commands', 'update'), ('forms', 'update'), ('verdicts', 'update'),
            ('retractions', 'update of id, receipt_id, reason, retracted_by, retracted_at'),
            ('runs', 'update of id, name, kind, sweep, file, source, command, host, note, rounds, label_keys, started_at')
        ) as guards (name, updates)
    loop
        execute format('create trigger immutable before %s or delete or truncate on benchd_private.%I
                        for each statement execute function benchd_private.refuse_change()', guard.updates, guard.name);
        -- "always" keeps it on under session_replication_role = replica.
        execute format('alter table benchd_private.%I enable always trigger immutable', guard.name);
    end loop;
end $$;
-- +goose StatementEnd

-- Outputs are the one thing that may go, and only once the retention has passed.
create trigger immutable before update or truncate on benchd_private.outputs
for each statement execute function benchd_private.refuse_change();

-- +goose StatementBegin
create function benchd_private.retained_since() returns timestamptz language sql stable as $$
    select coalesce((select now() - make_interval(days => days) from benchd_private.retention), '-infinity')
$$;
-- +goose StatementEnd

create trigger retained before delete on benchd_private.outputs
for each row when (old.stored_at >= benchd_private.retained_since()) execute function benchd_private.refuse_change();
alter table benchd_private.outputs enable always trigger immutable, enable always trigger retained;
