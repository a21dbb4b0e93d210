-- +goose Up

-- The first half of delta: which receipts are compared with which.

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
    n_not_ok     integer,
    -- The geometric mean of the ok values, or their mean if one is not positive.
    value        double precision,
    positive     boolean,
    -- The ok receipts, or the others if there are none; sorted.
    ids          text[] collate "C",
    -- The round and the logarithm of each ok receipt, if all are positive.
    rounds       integer[],
    levels       double precision[],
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

create type benchd_private.pair as (
    base             benchd_private.point,
    candidate        benchd_private.point,
    -- Whether the conditions of build and environment match.
    exact            boolean,
    base_points      benchd_private.point[],
    candidate_points benchd_private.point[]
);

-- The keys that may differ between the sides: the treatment and what follows from it.
-- +goose StatementBegin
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
-- +goose StatementEnd

-- Narrows a predicate to the receipts that count. A try that was made again is
-- no failure of what it measured, nor is an imported mean of other rows.
-- "not in" gets a hash where "not exists" may get a loop, but only while that hash fits in memory.
-- +goose StatementBegin
create function benchd_private.counting(predicate text, until timestamptz) returns text
language plpgsql stable as $$
begin
    return format($test$(%s)
        and (r.status = 'ok' or not coalesce((select fixed ?| '{retried,aggregate}' from benchd_private.forms where id = r.form_id), false)) and $test$, predicate)
        || case when pg_relation_size('benchd_private.retractions') < 16000000 then 'r.id not in (select receipt_id from benchd_private.standing_retractions)'
                else 'not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id)' end
        || case when until is null then '' else format(' and (r.measured_at <= %L) is not false', until) end;
end $$;
-- +goose StatementEnd

-- Of a series that has an outline, only the newest run is kept.
-- +goose StatementBegin
create function benchd_private.points(predicate text, free text[], outlines benchd_private.outline[] default '{}')
returns benchd_private.point[]
language plpgsql stable as $$
declare
    points benchd_private.point[];
begin
    execute format($query$
        with grouped as (
            select r.workload_id, r.context_id, r.run_id, max(r.measured_at) as at,
                   count(*) filter (where r.status = 'ok') as n_ok,
                   sum(count(*) filter (where r.status <> 'ok')) over in_run as n_not_ok,
                   bool_or(bool_or(r.status = 'ok')) over in_run as run_has_ok,
                   min(r.value) filter (where r.status = 'ok') as least,
                   max(r.value) filter (where r.status = 'ok') as most,
                   sum(r.value) filter (where r.status = 'ok') as total,
                   sum(ln(r.value)) filter (where r.status = 'ok' and r.value > 0) as log_total,
                   coalesce(array_agg(r.id) filter (where r.status = 'ok'), array_agg(r.id)) as ids,
                   array_agg(r.round) filter (where r.status = 'ok' and r.value > 0) as rounds,
                   array_agg(ln(r.value)) filter (where r.status = 'ok' and r.value > 0) as levels,
                   max(r.peak_mem_gb) filter (where r.status = 'ok') as peak_mem_gb,
                   bool_or(r.warnings is not null) as warned,
                   min(min(r.status || coalesce(': ' || r.reason, '')) filter (where r.status <> 'ok')) over in_run as reason,
                   bool_and(r.status <> 'ok' and (select fixed ? 'tests_unknown' from benchd_private.forms where id = r.form_id) is true) as blind,
                   array_agg(r.form_id) as form_ids
            from (
                select r.workload_id, r.run_id, r.context_id, r.id, r.round, r.measured_at, r.status, r.reason, r.value, r.peak_mem_gb,
                       r.warnings, r.form_id
                from benchd_private.receipts r
                where %s
                -- Summed in a fixed order, so that every caller gets the same last digit.
                order by r.workload_id, r.run_id, r.context_id, r.id
            ) r
            group by r.workload_id, r.run_id, r.context_id
            window in_run as (partition by r.workload_id, r.run_id)
        ), workloads as materialized (
            select id, series, md5(metric || better || (significant - $1)::text)::uuid as key
            from benchd_private.workloads where id in (select workload_id from grouped)
        ), contexts as materialized (
            select id, md5((conditions - $1)::text)::uuid as key
            from benchd_private.contexts where id in (select context_id from grouped)
        )
        select array_agg(row(
            w.series, g.workload_id, g.context_id, g.run_id, run.kind, coalesce(g.at, run.started_at), w.key, c.key,
            g.n_ok, g.n_not_ok,
            case when g.least = g.most then g.least when g.least > 0 then exp(g.log_total / g.n_ok) else g.total / g.n_ok end,
            coalesce(g.least > 0, false), g.ids, g.rounds, g.levels, g.peak_mem_gb, g.warned, g.reason, g.blind,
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
    $query$, predicate) using free, outlines into points;
    return coalesce(points, '{}');
end $$;
-- +goose StatementEnd

-- The outlines of two sides that share no receipt, from one pass. Most rows need
-- only the newest run, and listing the others costs a tenth of reading them.
-- +goose StatementBegin
create function benchd_private.outlines(of_base text, of_candidate text, until timestamptz,
    out bases benchd_private.outline[], out candidates benchd_private.outline[])
language plpgsql stable set enable_sort = off as $$
begin
    execute format($query$
        select array_agg(outline) filter (where is_base), array_agg(outline) filter (where not is_base) from (
            select is_base, row(series, array_agg(run_id), (array_agg(at))[2])::benchd_private.outline as outline from (
                select is_base, w.series, run_id, at from (
                    select (%s) is true as is_base, r.workload_id, r.run_id, max(coalesce(r.measured_at, 'infinity')) as at
                    from benchd_private.receipts r where %s group by 1, 2, 3
                ) in_runs join benchd_private.workloads w on w.id = workload_id
                order by at desc, run_id desc
            ) newest_first group by is_base, series
        ) outlines
    $query$, of_base, benchd_private.counting(format('(%s) or (%s)', of_base, of_candidate), until)) into bases, candidates;
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd_private.newest_points(predicate text, free text[], outlines benchd_private.outline[])
returns benchd_private.point[] language sql stable as $$
    select benchd_private.points(
        format('%s and r.run_id = any(%L::integer[])', predicate, array(select distinct run_ids[1] from unnest(outlines))), free, outlines)
$$;
-- +goose StatementEnd

-- Reads the earlier runs of those series among the points that have one of the workload keys.
-- +goose StatementBegin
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
-- +goose StatementEnd

-- The workload keys whose rows may rest on an earlier run. The others have one
-- point for each series of both sides, all in one newest run and one context.
-- +goose StatementBegin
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
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd_private.conditions_of(p benchd_private.point) returns jsonb
language plpgsql stable as $$
begin
    return (select w.conditions || c.conditions from benchd_private.workloads w, benchd_private.contexts c
            where w.id = p.workload_id and c.id = p.context_id);
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd_private.significant_of(p benchd_private.point) returns jsonb
language plpgsql stable as $$
begin
    return (select w.significant || c.conditions from benchd_private.workloads w, benchd_private.contexts c
            where w.id = p.workload_id and c.id = p.context_id);
end $$;
-- +goose StatementEnd

-- The keys that confound two points.
-- +goose StatementBegin
create function benchd_private.differing(base benchd_private.point, candidate benchd_private.point, free text[])
returns text[] language plpgsql stable as $$
declare
    b jsonb;
    c jsonb;
    keys text[];
begin
    if base.workload_key = candidate.workload_key and base.context_key = candidate.context_key then
        return '{}';
    end if;
    b := benchd_private.significant_of(base) - free;
    c := benchd_private.significant_of(candidate) - free;
    keys := array(
        select k.key from benchd_private.condition_keys k,
            lateral (select k.class in ('build', 'environment') or k.key in ('weights', 'quant')) as flags (learned_late)
        where b -> k.key is distinct from c -> k.key
          -- A launch that failed may not have learned its commit or read its model.
          and not (not b ? k.key and (base.blind or base.n_ok = 0 and learned_late)
                or not c ? k.key and (candidate.blind or candidate.n_ok = 0 and learned_late))
        order by k.key);
    -- llama.cpp cuts the default n_ubatch of 512 down to n_batch. That is an
    -- effect of n_batch and not a second difference.
    if 'n_ubatch' = any(keys) and (
        select bool_and(coalesce(not benchd_private.significant_of(p) ? 'n_ubatch' or s ->> 'n_ubatch' = s ->> 'n_batch'
                                 and s ->> 'n_batch' ~ '^([0-9]{1,2}|[1-4][0-9]{2}|50[0-9]|51[01])$', false))
        from unnest(array[base, candidate]) p, benchd_private.conditions_of(p) s)
    then
        keys := array_remove(keys, 'n_ubatch');
    end if;
    return keys;
end $$;
-- +goose StatementEnd

-- A blind failure is a failure of each series that its conditions lead to, so it
-- is copied into those: its own side's if there is one, else the other side's like.
-- +goose StatementBegin
create function benchd_private.attributed(own benchd_private.point[], other benchd_private.point[], free text[])
returns benchd_private.point[] language plpgsql stable as $$
declare
    points benchd_private.point[] := array(select p from unnest(own) p where not p.blind);
    failure benchd_private.point;
    known record;
    copy benchd_private.point;
begin
    for failure in select * from unnest(own) p where p.blind loop
        for known in
            select distinct on (p.workload_key) p.workload_key, p.series, p.workload_id, side.is_own
            from (values (own, true), (other, false)) as side (points, is_own), unnest(side.points) p,
                 benchd_private.workloads w, benchd_private.workloads failed,
                 -- The conditions that only its program's output told.
                 lateral (select array(select jsonb_array_elements_text(fixed -> 'printed') from benchd_private.forms
                                       where id = any(p.form_ids) and jsonb_typeof(fixed -> 'printed') = 'array')) as told (printed)
            where not p.blind and w.id = p.workload_id and failed.id = failure.workload_id
              and w.significant - free @> failed.significant - free and w.significant - free - printed <@ failed.significant
              and (not side.is_own or w.lane = failed.lane and w.significant @> failed.significant and w.significant - printed <@ failed.significant)
            order by p.workload_key, side.is_own desc
        loop
            copy := failure;
            copy.workload_key := known.workload_key;
            if known.is_own then
                continue when exists (select from unnest(own) p where p.series = known.series and p.run_id = failure.run_id);
                copy.series := known.series;
                copy.workload_id := known.workload_id;
            end if;
            points := points || copy;
        end loop;
        if not found then
            points := points || failure;
        end if;
    end loop;
    return points;
end $$;
-- +goose StatementEnd

-- A series' best evidence: runs that worked before those that did not, and
-- runs of ab, which belong to no series, only when there is nothing else.
-- +goose StatementBegin
create function benchd_private.best_points(points benchd_private.point[]) returns benchd_private.point[]
language sql immutable as $$
    select array_agg(point) from (
        select p as point, rank() over (order by p.n_ok = 0, p.run_kind = 'ab') from unnest(points) p
    ) ranked where rank = 1
$$;
-- +goose StatementEnd

-- Chooses one point from each of two series: the newest run that holds both,
-- else the runs on either side of the newest change from one to the other.
-- The points are newest first. If the candidate now fails, that is the
-- answer, whatever it measured before.
-- +goose StatementBegin
create function benchd_private.choose(bases benchd_private.point[], candidates benchd_private.point[], free text[])
returns benchd_private.pair language plpgsql stable as $$
declare
    usable benchd_private.point[];
    chosen record;
    exact boolean;
begin
    if cardinality(bases) + cardinality(candidates) = 2 and (bases[1]).context_key = (candidates[1]).context_key then
        return row(bases[1], candidates[1], true, bases, candidates)::benchd_private.pair;
    end if;
    usable := case when (candidates[1]).n_ok = 0 or (candidates[1]).n_not_ok >= 2 then candidates[1:1] else candidates end;
    foreach exact in array '{true,false}'::boolean[] loop
        select b, c into chosen from (
            select b, c from unnest(bases) b join unnest(usable) c on b.run_id = c.run_id
            where b.run_kind <> 'ab' or b.ab_position = c.ab_position
            order by greatest(b.at, c.at) desc, b.run_id desc, b.context_id desc, c.context_id desc
            offset 0
        ) shared
        where not exact or (b).context_key = (c).context_key
           or least((b).n_ok, (c).n_ok) = 0 and benchd_private.differing(b, c, free) = '{}'
        limit 1;
        exit when found;

        select case when is_candidate then previous else point end as b,
               case when is_candidate then point else previous end as c
        into chosen from (
            select point, is_candidate, lag(point) over in_time as previous, lag(is_candidate) over in_time as was_candidate
            from (select p, false from unnest(benchd_private.best_points(bases)) p union all
                  select p, true from unnest(benchd_private.best_points(usable)) p) as sides (point, is_candidate)
            window in_time as (partition by case when exact then (point).context_key end
                               order by (point).at, (point).run_id, is_candidate, (point).context_id)
        ) timeline
        where is_candidate <> was_candidate
        order by (point).at desc, (point).run_id desc
        limit 1;
        exit when found;
    end loop;
    return row(chosen.b, chosen.c, exact, bases, candidates)::benchd_private.pair;
end $$;
-- +goose StatementEnd

-- One row per pair of series. A series without an exact partner gets the
-- nearest one of the same test and metric, or else a row to itself.
--
-- The loose keys may differ but were not asked to, as with --ignore. Each series
-- keeps the partners that differ least in those, or every cell of a sweep would
-- be compared with every other.
-- +goose StatementBegin
create function benchd_private.pairs(bases benchd_private.point[], candidates benchd_private.point[], free text[], loose text[],
    in_base text, in_candidate text)
returns setof benchd_private.pair language sql stable as $$
    with points as (
        select p as point, false as is_candidate from unnest(bases) p union all
        select p, true from unnest(candidates) p
    ), arms as materialized (
        select grouped.*, row_number() over () as arm, points[1] as newest
        from (
            select is_candidate, (point).series, (point).workload_key,
                   array_agg(point order by (point).at desc, (point).run_id desc, (point).context_id desc) as points
            from points group by 1, 2, 3
        ) grouped
    ), tried as materialized (
        select b.arm as base_arm, c.arm as candidate_arm, benchd_private.choose(b.points, c.points, free) as pair
        from arms b join arms c using (workload_key) where not b.is_candidate and c.is_candidate
    ), closest as (
        select pair, distance in (min(distance) over (partition by base_arm), min(distance) over (partition by candidate_arm)) as kept
        from tried, lateral (
            select count(*) from benchd_private.conditions_of((pair).base) b, benchd_private.conditions_of((pair).candidate) c, unnest(loose) key
            where loose <> '{}' and b -> key is distinct from c -> key) as distances (distance)
        where (pair).exact
    ), lonely as (
        select * from arms where arm in (
            select arm from arms except select unnest(array[base_arm, candidate_arm]) from tried where (pair).exact)
    ), facts as (
        select a.arm, dense_rank() over (order by fact.key, fact.value)::integer as fact
        from arms a, jsonb_each_text(benchd_private.significant_of(a.newest) - free) fact
    ), signed as materialized (
        -- A bit per key=value makes the distance between two series one XOR.
        select a.arm, a.is_candidate, row(w.test, w.metric, w.better)::text as kind, a.workload_key, a.series, (a.newest).at, signatures.bits
        from arms a join benchd_private.workloads w on w.id = (a.newest).workload_id left join (
            select arm, bit_or(set_bit(repeat('0', (select max(fact) from facts))::varbit, fact - 1, 1)) as bits
            from facts group by arm
        ) signatures using (arm)
        where exists (select from lonely)
    ), nearest as (
        select distinct case when own.is_candidate then other.arm else own.arm end as base_arm,
                        case when own.is_candidate then own.arm else other.arm end as candidate_arm
        from lonely join signed own using (arm)
        left join lateral (
            select s.arm from signed s where s.is_candidate <> own.is_candidate and (s.kind = own.kind or s.workload_key = own.workload_key)
            order by s.workload_key <> own.workload_key, bit_count(s.bits # own.bits), s.at desc, s.series
            limit 1
        ) other on true
    ), whole as materialized (
        select arm, array_agg(p order by p.at desc, p.run_id desc, p.context_id desc) as points
        from (select is_candidate, array_agg(distinct workload_key) as keys from arms
              where arm in (select unnest(array[base_arm, candidate_arm]) from nearest) group by is_candidate) sides
        cross join unnest(case when sides.is_candidate then benchd_private.read_in_full(candidates, keys, in_candidate, free)
                               else benchd_private.read_in_full(bases, keys, in_base, free) end) p
        join arms on (arms.is_candidate, arms.series, arms.workload_key) = (sides.is_candidate, p.series, p.workload_key)
        group by arm
    )
    select (pair).* from closest where kept
    union all
    select (pair).* from (
        select case when base_arm is null or candidate_arm is null
                    then row(b.points[1], c.points[1], false, b.points, c.points)::benchd_private.pair
                    else benchd_private.choose(b.points, c.points, free) end as pair
        from nearest left join whole b on b.arm = base_arm left join whole c on c.arm = candidate_arm
        offset 0
    ) inexact
$$;
-- +goose StatementEnd
