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

-- The outlines of two sides that share no receipt, from one pass. Most rows need
-- only the newest run, and listing the others costs a tenth of reading them.
-- results and rest are those of summarised(), or null and true.
create function benchd_private.outlines(of_base text, of_candidate text, until timestamptz, results text, rest text,
    out bases benchd_private.outline[], out candidates benchd_private.outline[])
language plpgsql stable set enable_sort = off as $$
declare
    of_either constant text := format('(%s) or (%s)', of_base, of_candidate);
begin
    execute format($query$
        select array_agg(outline) filter (where is_base), array_agg(outline) filter (where not is_base) from (
            select is_base, row(series, array_agg(run_id), (array_agg(at))[2])::benchd_private.outline as outline from (
                select is_base, w.series, run_id, at from (
                    select (%1$s) is true as is_base, r.workload_id, r.run_id, max(coalesce(r.measured_at, 'infinity')) as at
                    from benchd_private.receipts r where %2$s and %3$s group by 1, 2, 3
                    %4$s
                ) in_runs join benchd_private.workloads w on w.id = workload_id
                order by at desc, run_id desc
            ) newest_first group by is_base, series
        ) outlines
    $query$, of_base, benchd_private.counting(of_either, until), rest,
        'union all select (' || of_base || ') is true, workload_id, run_id, max(at) from ' || results || ' where ' || of_either || ' group by 1, 2, 3')
    into bases, candidates;
end $$;

create function benchd_private.newest_runs(outlines benchd_private.outline[]) returns integer[] language sql immutable as $$
    select array(select distinct run_ids[1] from unnest(outlines))
$$;

create function benchd_private.newest_points(predicate text, until timestamptz, free text[], outlines benchd_private.outline[], results text, rest text)
returns benchd_private.point[] language sql stable as $$
    select benchd_private.points(format('%s and %s', benchd_private.counting(newest, until), rest), free, outlines, results || ' where ' || newest)
    from format('(%s) and r.run_id = any(%L::integer[])', predicate, benchd_private.newest_runs(outlines)) newest
$$;

-- Reads the earlier runs of those series among the points that have one of the workload keys.
create function benchd_private.read_in_full(points benchd_private.point[], keys uuid[], predicate text, free text[])
returns benchd_private.point[] language plpgsql stable as $$
declare
    wanted constant uuid[] := array(select p.series from unnest(points) p where p.unread_runs is not null and p.workload_key in (select unnest(keys)));
begin
    if wanted = '{}' then
        return points;
    end if;
    return array(select p from unnest(points) p where p.series not in (select unnest(wanted))) || benchd_private.points(
        format('%s and r.workload_id = any(%L::integer[])', predicate, array(select id from benchd_private.workloads where series = any(wanted))), free);
end $$;

-- The workload keys whose rows may rest on an earlier run. The others have one
-- point for each series of both sides, all in one newest run and one context.
create function benchd_private.unsettled(bases benchd_private.point[], candidates benchd_private.point[]) returns uuid[]
language sql immutable as $$
    select array(
        select workload_key from (select false as is_candidate, * from unnest(bases) union all select true, * from unnest(candidates)) p
        group by workload_key
        having not (bool_or(is_candidate) and bool_or(not is_candidate) and min(run_id) = max(run_id)
                    and min(context_key::text collate "C") = max(context_key::text collate "C")
                    and count(*) = count(distinct series) filter (where is_candidate) + count(distinct series) filter (where not is_candidate)
                    and bool_and(run_kind <> 'ab' and (at > unread_until) is not false)))
$$;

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

-- A blind failure is a failure of each series that its conditions lead to, so it
-- is copied into those: its own side's if there is one, else the other side's like.
create function benchd_private.attributed(own benchd_private.point[], other benchd_private.point[], free text[])
returns benchd_private.point[] language plpgsql stable as $$
declare
    points benchd_private.point[] := array(select p from unnest(own) p where not p.blind);
    failure benchd_private.point;
    known record;
    copy benchd_private.point;
    -- Those that came in a run in which the series also has a point.
    beside benchd_private.point[] := '{}';
begin
    for failure in select * from unnest(own) p where p.blind loop
        for known in
            select distinct on (p.workload_key) p.workload_key, p.series, p.workload_id, side.is_own
            from (values (own, true), (other, false)) as side (points, is_own), unnest(side.points) p,
                 benchd_private.workloads w, benchd_private.workloads blind,
                 benchd_private.printed_of(p) printed,
                 -- A command that is given no GPU may find one.
                 lateral (select blind.lane, case when 'gpu' = any(printed) then blind.significant - 'gpu_count' else blind.significant end)
                     as failed (lane, significant)
            where not p.blind and w.id = p.workload_id and blind.id = failure.workload_id
              and w.significant - free @> failed.significant - free and w.significant - free - printed <@ failed.significant
              and (not side.is_own or w.lane = failed.lane and w.significant @> failed.significant and w.significant - printed <@ failed.significant)
            order by p.workload_key, side.is_own desc
        loop
            copy := failure;
            copy.workload_key := known.workload_key;
            if known.is_own then
                copy.series := known.series;
                copy.workload_id := known.workload_id;
            end if;
            if known.is_own and exists (select from unnest(own) p where p.series = known.series and p.run_id = failure.run_id) then
                beside := beside || copy;
            else
                points := points || copy;
            end if;
        end loop;
        if not found then
            points := points || failure;
        end if;
    end loop;
    return array(
        select case when failures is null then p else benchd_private.with_failures(p, failures) end
        from unnest(points) p left join (select series, run_id, array_agg(b) as failures from unnest(beside) b group by 1, 2) f using (series, run_id));
end $$;

-- Each side's points. Receipts that both selectors match go to the narrower
-- one, so that quant=Q8_0 against quant=* compares all the others with Q8_0.
-- in_brief allows points from summaries, for a caller that needs few of them in full.
create function benchd_private.sides(base benchd_private.term[], candidate benchd_private.term[], free text[], until timestamptz, in_brief boolean,
    out bases benchd_private.point[], out candidates benchd_private.point[], out in_base text, out in_candidate text)
language plpgsql stable as $$
declare
    of_base text := benchd_private.predicate(base, resolve => true);
    of_candidate text := benchd_private.predicate(candidate, resolve => true);
    overlap constant boolean := benchd_private.matches_any(base || candidate, resolve => true);
    candidate_has_more boolean;
    outlines record;
    results text;
    rest text := 'true';
    any_blind boolean;
    unsettled uuid[];
begin
    if overlap then
        execute format('select exists (select from benchd_private.receipts r where %s and (%s) is not true)',
                       benchd_private.counting(of_candidate, until), of_base) into candidate_has_more;
        if candidate_has_more then
            of_candidate := format('%s and (%s) is not true', of_candidate, of_base);
        else
            of_base := format('%s and (%s) is not true', of_base, of_candidate);
        end if;
    end if;
    in_base := benchd_private.counting(of_base, until);
    in_candidate := benchd_private.counting(of_candidate, until);
    if not exists (select from unnest(base || candidate) t, benchd_private.location(t.key) l where l.source = 'receipts')
        and benchd_private.is_worth_summaries(of_candidate)
    then
        select * into results, rest from benchd_private.summarised(until);
    end if;
    outlines := benchd_private.outlines(of_base, of_candidate, until, results, rest);
    -- Sides in one run are paired by their rounds, which no summary has.
    if not in_brief or benchd_private.newest_runs(outlines.bases) && benchd_private.newest_runs(outlines.candidates) then
        results := null;
        rest := 'true';
    end if;
    bases := benchd_private.newest_points(of_base, until, free, outlines.bases, results, rest);
    candidates := benchd_private.newest_points(of_candidate, until, free, outlines.candidates, results, rest);
    if bases = '{}' or candidates = '{}' then
        perform benchd_private.require_match(base), benchd_private.require_match(candidate);
        raise no_data_found using message = case
            when until is not null then format('no receipt of the %s counts until %s; choose a later time', case when bases = '{}' then 'base' else 'candidate' end, until)
            when overlap then 'both selectors match the same receipts; name what differs, as in: quant=Q8_0 quant=Q4_K_M'
            else format('every receipt of the %s is retracted', case when bases = '{}' then 'base' else 'candidate' end) end;
    end if;
    -- A blind failure may belong to any series, at any time.
    execute format($query$select exists (select from benchd_private.receipts r join benchd_private.forms f on f.id = r.form_id
        where r.status <> 'ok' and f.fixed ? 'tests_unknown' and ((%s) or (%s)))$query$, of_base, of_candidate) into any_blind;
    unsettled := case when any_blind then array(select p.workload_key from unnest(bases || candidates) p)
                      else benchd_private.unsettled(bases, candidates) end;
    bases := benchd_private.read_in_full(bases, unsettled, in_base, free);
    candidates := benchd_private.read_in_full(candidates, unsettled, in_candidate, free);
    if any_blind then
        select benchd_private.attributed(bases, candidates, free), benchd_private.attributed(candidates, bases, free) into bases, candidates;
    end if;
end $$;
