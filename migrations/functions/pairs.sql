-- Which points are compared with which.

create type benchd_private.pair as (
    base             benchd_private.point,
    candidate        benchd_private.point,
    -- Whether the conditions of build and environment match.
    exact            boolean,
    base_points      benchd_private.point[],
    candidate_points benchd_private.point[]
);

create function benchd_private.pair_in_full(pair benchd_private.pair) returns benchd_private.pair
language plpgsql stable as $$
begin
    if (pair.base).ids is null or (pair.candidate).ids is null then
        pair.base := benchd_private.in_full(pair.base);
        pair.candidate := benchd_private.in_full(pair.candidate);
        select array_agg(benchd_private.in_full(p)) into pair.base_points from unnest(pair.base_points) p;
        select array_agg(benchd_private.in_full(p)) into pair.candidate_points from unnest(pair.candidate_points) p;
    end if;
    return pair;
end $$;

-- What is left of a GPU's name without the words on which backends disagree, as in package gpuname.
create function benchd_private.gpu_model(name text) returns text language sql immutable as $$
    select regexp_replace(lower(name), '\([^()]*\)|\m(amd|ati|nvidia|intel|apple|graphics|series|gpu)\M|[^a-z0-9]', '', 'g')
$$;

-- One spelling for a switch, as in package orchestrator.
create function benchd_private.spelled(value text) returns text language sql immutable as $$
    select case when lower(value) in ('on', 'true', 'yes', 'enabled') then '1'
                when value is null or lower(value) in ('off', 'false', 'no', 'disabled', '') then '0' else lower(value) end
$$;

-- The keys that confound two points.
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
    if 'gpu' = any(keys) and b ->> 'gpu' ~ '^[^(]*[0-9]' and benchd_private.gpu_model(b ->> 'gpu') = benchd_private.gpu_model(c ->> 'gpu') then
        keys := array_remove(keys, 'gpu');
    end if;
    -- A program may print the treatment under a name of its own.
    return array(
        select key from unnest(keys) key
        where key <> all(benchd_private.printed_of(base) || benchd_private.printed_of(candidate)) or not exists (
            select from benchd_private.conditions_of(base) given_b, benchd_private.conditions_of(candidate) given_c, unnest(free) treatment
            where given_b -> treatment is distinct from given_c -> treatment
              and benchd_private.spelled(b ->> key) = benchd_private.spelled(given_b ->> treatment)
              and benchd_private.spelled(c ->> key) = benchd_private.spelled(given_c ->> treatment))
        order by key);
end $$;

-- A point as it stands for its side, when the sides are in different runs. A build's crashes are its own, on
-- whichever night and under whichever driver they came. A zero in any run that is used rules out ratios.
create function benchd_private.with_other_runs(chosen benchd_private.point, points benchd_private.point[], free text[]) returns benchd_private.point
language plpgsql stable as $$
declare
    any_failed boolean;
    any_zero boolean;
begin
    if cardinality(points) = 1 then
        return chosen;
    end if;
    select bool_or(n_not_ok > 0), bool_or(n_ok > 0 and not positive) into any_failed, any_zero from unnest(points);
    if any_zero and chosen.positive then
        chosen.positive := (select bool_and(positive) from benchd_private.nearest_runs(chosen, points, 5));
    end if;
    return benchd_private.with_failures(chosen, array(
        select p from unnest(points) p
        where p.run_id <> chosen.run_id and p.run_kind <> 'ab' and case
            when p.context_id = chosen.context_id then true
            when any_failed then not exists (
                select from unnest(benchd_private.differing(p, chosen, '{}')) as differs (key) join benchd_private.condition_keys k on k.key = differs.key
                where k.class <> 'environment'
                union all
                -- A side may hold several values of the treatment, and one's crashes are not another's.
                select from benchd_private.conditions_of(p) own, benchd_private.conditions_of(chosen) other, unnest(free) treatment
                where own -> treatment <> other -> treatment) end));
end $$;

-- A series' best evidence: runs that worked before those that did not, and
-- runs of ab, which belong to no series, only when there is nothing else.
create function benchd_private.best_points(points benchd_private.point[]) returns benchd_private.point[]
language sql immutable as $$
    select array_agg(point) from (
        select p as point, rank() over (order by p.n_ok = 0, p.run_kind = 'ab') from unnest(points) p
    ) ranked where rank = 1
$$;

-- Chooses one point from each of two series: the newest run that holds both,
-- else the runs on either side of the newest change from one to the other.
-- The points are newest first. If the candidate now fails, that is the
-- answer, whatever it measured before.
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
    usable := case when (candidates[1]).n_ok = 0 or (candidates[1]).n_crashed > 0 or (candidates[1]).n_not_ok >= 2
                   then candidates[1:1] else candidates end;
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
    if (chosen.b).run_id <> (chosen.c).run_id then
        chosen.b := benchd_private.with_other_runs(chosen.b, bases, free);
        chosen.c := benchd_private.with_other_runs(chosen.c, candidates, free);
    end if;
    return row(chosen.b, chosen.c, exact, bases, candidates)::benchd_private.pair;
end $$;

-- One row per pair of series. A series without an exact partner gets the
-- nearest one of the same test and metric, or else a row to itself.
--
-- The loose keys may differ but were not asked to, as with --ignore. Each series
-- keeps the partners that differ least in those, or every cell of a sweep would
-- be compared with every other.
create function benchd_private.pairs(bases benchd_private.point[], candidates benchd_private.point[], free text[], loose text[],
    in_base text, in_candidate text)
returns setof benchd_private.pair language sql stable as $$
    with points as (
        select p as point, false as is_candidate from unnest(bases) p union all
        select p, true from unnest(candidates) p
    ), grouped as materialized (
        select is_candidate, (point).series, (point).workload_key,
               array_agg(point order by (point).at desc, (point).run_id desc, (point).context_id desc) as points
        from points group by 1, 2, 3
    ), named as materialized (
        select is_candidate, grouped.series, workload_key, w.lane,
               w.lane is not distinct from (select conditions ->> 'build' from benchd_private.contexts where id = (points[1]).context_id) as is_build
        from grouped join benchd_private.workloads w on w.id = (points[1]).workload_id
        where 'label' <> all(free) and (points[1]).run_kind = 'import' and w.lane <> ''
    ), lanes as materialized (
        select is_candidate, series, workload_key, lane from named where lane in (select lane from named where not is_build)
    ), labelled as materialized (
        -- Labels that both sides use name what was measured, as tests do. Others may only name the side,
        -- so a workload's are held apart only if each side has one of the first kind there.
        select * from lanes where workload_key in (
            select workload_key from lanes where lane in (select lane from lanes group by lane having count(distinct is_candidate) = 2)
            group by workload_key having count(distinct is_candidate) = 2)
    ), arms as materialized (
        select grouped.*, row_number() over () as arm, points[1] as newest, coalesce(lane, '') as label
        from grouped left join labelled using (is_candidate, series, workload_key)
    ), tried as materialized (
        select b.arm as base_arm, c.arm as candidate_arm, benchd_private.choose(b.points, c.points, free) as pair
        from arms b join arms c using (workload_key, label) where not b.is_candidate and c.is_candidate
    ), closest as (
        select pair, distance in (min(distance) over (partition by base_arm), min(distance) over (partition by candidate_arm)) as kept
        from tried, lateral (
            select count(*) from benchd_private.conditions_of((pair).base) b, benchd_private.conditions_of((pair).candidate) c, unnest(loose) key
            where b -> key is distinct from c -> key) as distances (distance)
        where (pair).exact and loose <> '{}'
        union all
        select pair, true from tried where (pair).exact and loose = '{}'
    ), lonely as (
        select * from arms where arm in (
            select arm from arms except select unnest(array[base_arm, candidate_arm]) from tried where (pair).exact)
    ), kinds as materialized (
        select a.arm, a.is_candidate, row(w.test, w.metric, w.better)::text as kind, a.workload_key, a.series, (a.newest).at, w.id, (a.newest).context_id,
               a.label, w.lane
        from arms a join benchd_private.workloads w on w.id = (a.newest).workload_id
        where exists (select from lonely)
    ), near as materialized (
        select * from kinds
        where arm in (select arm from lonely) or workload_key in (select workload_key from lonely)
           -- One whose own workload is on the other side looks no further.
           or (is_candidate, kind) in (select not is_candidate, kind from kinds where workload_key in (
               select workload_key from kinds group by 1 having bool_and(is_candidate) or not bool_or(is_candidate)))
    ), facts as materialized (
        select arm, (fact.key || '=' || to_jsonb(fact.value)) collate "C" as fact
        from near join benchd_private.workloads w using (id) join benchd_private.contexts c on c.id = context_id,
             jsonb_each_text((w.significant || c.conditions) - free) fact
    ), places as materialized (
        select fact, set_bit(repeat('0', count(*) over ()::integer)::varbit, row_number() over ()::integer - 1, 1) as bit from facts group by fact
    ), signed as materialized (
        -- A bit per key=value makes the distance between two series one XOR.
        select near.*, signatures.bits
        from near left join (select arm, bit_or(bit) as bits from facts join places using (fact) group by arm) signatures using (arm)
    ), nearest as (
        select distinct case when own.is_candidate then other.arm else own.arm end as base_arm,
                        case when own.is_candidate then own.arm else other.arm end as candidate_arm
        from lonely join signed own using (arm)
        left join lateral (
            select s.arm from signed s where s.is_candidate <> own.is_candidate
                and case when s.workload_key = own.workload_key then s.label = own.label
                         else s.kind = own.kind and (s.lane = own.lane or s.label || own.label = '') end
            order by s.workload_key <> own.workload_key, bit_count(s.bits # own.bits), s.lane <> own.lane, s.at desc, s.series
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
