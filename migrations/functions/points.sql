-- From receipts to points: what each run measured of each series.

-- A point is one series in one run under one build and environment. It is one
-- replicate when runs are compared.
create type benchd_private.point as (
    series       uuid,
    workload_id  integer,
    context_id   integer,
    run_id       integer,
    run_kind     text,
    at           timestamptz,
    -- Hashes of the conditions that have to match between the sides.
    workload_key uuid,
    context_key  uuid,
    n_ok         integer,
    -- The launches that its failures are counted among; those not ok; and those that failed or timed out.
    n_launches   integer,
    n_not_ok     integer,
    n_crashed    integer,
    -- The median of the ok values.
    value        double precision,
    positive     boolean,
    -- The ok receipts, or the others if there are none; sorted. A point from a
    -- summary lacks these, its rounds, readings, memory and forms: see in_full().
    ids          text[] collate "C",
    -- The round and the value of each ok receipt.
    rounds       integer[],
    readings     double precision[],
    peak_mem_gb  double precision,
    warned       boolean,
    reason       text,
    -- It failed before its program had named its tests.
    blind        boolean,
    form_ids     integer[],
    -- The row of ab's report that rests on exactly these receipts, and on which side.
    ab_position  integer,
    ab_candidate boolean,
    -- The series' earlier runs, if they were left unread, and when the last of them was.
    unread_runs  integer[],
    unread_until timestamptz
);

-- The runs that hold a series, newest first, and the time of the second.
create type benchd_private.outline as (series uuid, run_ids integer[], second_at timestamptz);

-- The keys that may differ between the sides: the treatment and what follows from it.
create function benchd_private.free_keys(base benchd_private.term[], candidate benchd_private.term[], ignored text[], until timestamptz)
returns text[] language plpgsql stable as $$
declare
    -- A term that both sides have is a filter.
    free text[] := array(select key from (
        (select * from unnest(base) except select * from unnest(candidate)) union
        (select * from unnest(candidate) except select * from unnest(base))) treatment);
    label_keys text[];
    classes text[];
begin
    if 'label' = any(free) then
        execute format('select array(select unnest(label_keys) from benchd_private.runs where id in
                            (select r.run_id from benchd_private.receipts r where ((%s) or (%s)) and (r.measured_at <= $1) is not false))',
                       benchd_private.predicate(base), benchd_private.predicate(candidate)) using until into label_keys;
        free := free || label_keys;
    end if;
    classes := array(select class from benchd_private.condition_keys where key = any(free) and class in ('machine', 'build'));
    if 'machine' = any(classes) then
        classes := classes || 'environment'::text;
    end if;
    if free && '{run,id}' then
        classes := classes || 'build'::text;
    end if;
    if free && '{model,quant}' then
        free := free || '{model_hash,model_size,weights}'::text[];
    end if;
    if 'shape' = any(free) then
        free := free || '{heads,kv_heads,head_dim}'::text[];
    end if;
    if 'phase' = any(free) then
        free := free || 'query_len'::text;
    end if;
    if 'driver' = any(free) then
        free := free || 'cuda'::text;
    end if;
    return free || ignored || array(select key::text from benchd_private.condition_keys where class = any(classes));
end $$;

-- Narrows a predicate to the receipts that count. A try that was made again is
-- no failure of what it measured, nor is an imported mean of other rows.
-- "not in" gets a hash where "not exists" may get a loop, but only while that hash fits in memory.
create function benchd_private.counting(predicate text, until timestamptz) returns text
language plpgsql stable as $$
begin
    return format($test$(%s)
        and (r.status = 'ok' or not coalesce((select fixed ?| '{retried,aggregate}' from benchd_private.forms where id = r.form_id), false)) and $test$, predicate)
        || case when pg_relation_size('benchd_private.retractions') < 16000000 then 'r.id not in (select receipt_id from benchd_private.standing_retractions)'
                else 'not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id)' end
        || case when until is null then '' else format(' and (r.measured_at <= %L) is not false', until) end;
end $$;

-- An expression for the receipt r: it is stored as ok, but no launch that worked could have given its value.
create function benchd_private.measured_nothing() returns text language sql immutable as $$
    select $test$(r.status = 'ok' and r.value <= 0 and (select benchd_private.is_time_or_rate(metric) from benchd_private.workloads where id = r.workload_id))$test$
$$;

-- Of a series that has an outline, only the newest run is kept.
-- results, if given, is a table of summarised() with its filter, whose points are added.
create function benchd_private.points(predicate text, free text[], outlines benchd_private.outline[] default '{}', results text default null)
returns benchd_private.point[]
language plpgsql stable set enable_mergejoin = off as $$
declare
    points benchd_private.point[];
begin
    execute format($query$
        with grouped as (
            select r.workload_id, r.context_id, r.run_id, max(r.measured_at) as at,
                   count(*) filter (where r.status = 'ok') as n_ok,
                   sum(count(*) filter (where r.status <> 'ok')) over in_run as n_not_ok,
                   sum(count(*) filter (where r.status in ('failed', 'timeout'))) over in_run as n_crashed,
                   bool_or(bool_or(r.status = 'ok')) over in_run as run_has_ok,
                   min(r.value) filter (where r.status = 'ok') as least,
                   percentile_cont(0.5) within group (order by r.value) filter (where r.status = 'ok') as median,
                   coalesce(array_agg(r.id) filter (where r.status = 'ok'), array_agg(r.id)) as ids,
                   array_agg(r.round) filter (where r.status = 'ok') as rounds,
                   array_agg(r.value) filter (where r.status = 'ok') as readings,
                   max(r.peak_mem_gb) filter (where r.status = 'ok') as peak_mem_gb,
                   bool_or(r.warnings is not null) as warned,
                   min(min(r.status || coalesce(': ' || r.reason, '')) filter (where r.status <> 'ok')) over in_run as reason,
                   bool_and(r.status <> 'ok' and (select fixed ? 'tests_unknown' from benchd_private.forms where id = r.form_id) is true) as blind,
                   array_agg(r.form_id) as form_ids
            from (
                select r.workload_id, r.run_id, r.context_id, r.id, r.round, r.measured_at, r.value, r.peak_mem_gb, r.warnings, r.form_id,
                       case when %1$s then 'failed' else r.status end as status,
                       case when %1$s then 'it measured ' || r.value || ', which no time or rate can be' else r.reason end as reason
                from benchd_private.receipts r
                where %2$s
                -- Summed in a fixed order, so that every caller gets the same last digit.
                order by r.workload_id, r.run_id, r.context_id, r.id
            ) r
            group by r.workload_id, r.run_id, r.context_id
            window in_run as (partition by r.workload_id, r.run_id)
            %3$s
        ), workloads as materialized (
            select id, series, case when significant ?| $1 then md5(metric || better || (significant - $1)::text)::uuid else pairing_key end as key
            from benchd_private.workloads where id in (select workload_id from grouped)
        ), contexts as materialized (
            select id, md5((conditions - $1)::text)::uuid as key
            from benchd_private.contexts where id in (select context_id from grouped)
        )
        select array_agg(row(
            w.series, g.workload_id, g.context_id, g.run_id, run.kind,
            -- When a run from a clock that is ahead was made is not known, so it is never taken for the newest.
            case when run.misdated then 'epoch' else coalesce(g.at, run.started_at) end, w.key, c.key,
            g.n_ok, g.n_ok + g.n_not_ok, g.n_not_ok, g.n_crashed,
            g.median, coalesce(g.least > 0, false), g.ids, g.rounds, g.readings, g.peak_mem_gb, g.warned, g.reason, g.blind,
            g.form_ids,
            v.position, v.candidate_receipts @> g.ids, nullif(outline.run_ids[2:], '{}'), outline.second_at)::benchd_private.point)
        from grouped g
        join workloads w on w.id = g.workload_id
        join contexts c on c.id = g.context_id
        join benchd_private.runs run on run.id = g.run_id
        left join unnest($2) outline on outline.series = w.series
        -- A side of a row without an interval may have receipts under several
        -- contexts: its build changed, or a failure did not learn its commit.
        left join benchd_private.verdicts v on v.run_id = g.run_id and (
            g.ids in (v.base_receipts, v.candidate_receipts)
            or v.comparison ->> 'verdict' in ('failed', 'unmatched', 'confounded') and (g.ids <@ v.base_receipts or g.ids <@ v.candidate_receipts))
            -- A verdict of failed rests on the failures too.
            and not (v.comparison ->> 'verdict' = 'failed' and exists (
                select from benchd_private.receipts r join benchd_private.standing_retractions x on x.receipt_id = r.id where r.run_id = g.run_id))
        where (g.n_ok > 0 or not g.run_has_ok) and (g.run_id = outline.run_ids[1]) is not false
    $query$, benchd_private.measured_nothing(), predicate, $brief$
        union all
        select workload_id, context_id, run_id, at, n_ok, 0, 0, true, median, median, null, null, null, null,
               coalesce(workload_id = any(warned_ids), false), null, false, null
        from $brief$ || results) using free, outlines into points;
    return coalesce(points, '{}');
end $$;

-- Gives a point from a summary what it lacks.
create function benchd_private.in_full(p benchd_private.point) returns benchd_private.point
language plpgsql stable as $$
begin
    if p.series is not null and p.ids is null then
        select array_agg(id), array_agg(round), array_agg(value), max(peak_mem_gb), array_agg(form_id)
        into p.ids, p.rounds, p.readings, p.peak_mem_gb, p.form_ids
        from (select * from (
            select id, round, value, peak_mem_gb, form_id from benchd_private.receipts
            where workload_id = p.workload_id and run_id = p.run_id and context_id = p.context_id and (measured_at <= p.at or p.at = 'epoch')
            order by measured_at desc nulls last limit p.n_ok) own order by id) sorted;
    end if;
    return p;
end $$;

create function benchd_private.conditions_of(p benchd_private.point) returns jsonb
language plpgsql stable as $$
begin
    return (select w.conditions || c.conditions from benchd_private.workloads w, benchd_private.contexts c
            where w.id = p.workload_id and c.id = p.context_id);
end $$;

create function benchd_private.significant_of(p benchd_private.point) returns jsonb
language plpgsql stable as $$
begin
    return (select w.significant || c.conditions from benchd_private.workloads w, benchd_private.contexts c
            where w.id = p.workload_id and c.id = p.context_id);
end $$;

-- The conditions that only its program's output told.
create function benchd_private.printed_of(p benchd_private.point) returns text[]
language plpgsql stable as $$
begin
    p := benchd_private.in_full(p);
    return array(select distinct jsonb_array_elements_text(fixed -> 'printed') from benchd_private.forms
                 where id = any(p.form_ids) and jsonb_typeof(fixed -> 'printed') = 'array');
end $$;

-- Counts the others' launches and failures with a point's own.
create function benchd_private.with_failures(p benchd_private.point, others benchd_private.point[]) returns benchd_private.point
language plpgsql immutable as $$
begin
    select sum(n_launches), sum(n_not_ok), sum(n_crashed), min(reason) into p.n_launches, p.n_not_ok, p.n_crashed, p.reason
    from unnest(others || p);
    return p;
end $$;
