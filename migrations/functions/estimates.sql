-- The size of a change and its noise. Changes are measured as differences of logarithms,
-- or of the values themselves if one is not positive.

create type benchd_private.estimate as (
    -- Medians.
    base           double precision,
    candidate      double precision,
    n_base         integer,
    n_candidate    integer,
    -- The mean change, and its error; null when there is no measure of noise.
    mean           double precision,
    standard_error double precision,
    df             integer,
    method         text,
    run_ids        integer[]
);

-- The t with P(|T| > t) = alpha. For whole degrees of freedom that probability
-- is a finite series in the angle atan(t / sqrt(df)), which is then bisected.
-- More than 200 degrees count as 200, which widens an interval very slightly.
create function benchd_private.t_critical(df integer, alpha double precision) returns double precision
language plpgsql immutable strict as $$
declare
    degrees constant integer := least(df, 200);
    odd constant integer := degrees % 2;
    low double precision := 0;
    high double precision := pi() / 2;
    angle double precision;
    term double precision;
    total double precision;
begin
    for step in 1 .. 50 loop
        angle := (low + high) / 2;
        term := cos(angle) ^ odd;
        total := 0;
        for exponent in odd .. degrees - 2 by 2 loop
            total := total + term;
            term := term * cos(angle) ^ 2 * (exponent + 1) / (exponent + 2);
            exit when term < 1e-30;
        end loop;
        total := total * sin(angle);
        if odd = 1 then
            total := (angle + total) * 2 / pi();
        end if;
        if total < 1 - alpha then low := angle; else high := angle; end if;
    end loop;
    return sqrt(degrees) * tan(high);
end $$;

-- Both sides in one run of shuffled rounds: each round is a pair.
create function benchd_private.paired_estimate(base benchd_private.point, candidate benchd_private.point)
returns setof benchd_private.estimate language sql immutable as $$
    select percentile_cont(0.5) within group (order by b), percentile_cont(0.5) within group (order by c), count(*)::integer, count(*)::integer,
           avg(ln(c) - ln(b)), stddev_samp(ln(c) - ln(b)) / sqrt(count(*)), count(*)::integer - 1, 'paired rounds', array[base.run_id]
    from (
        select avg(b) as b, avg(c) as c
        from rows from (unnest(base.rounds || candidate.rounds), unnest(base.readings),
                        unnest(array_fill(null::double precision, array[cardinality(base.readings)]) || candidate.readings)) as launches (round, b, c)
        where round is not null and base.positive and candidate.positive and base.run_id = candidate.run_id and base.run_kind = 'run'
        group by round order by round
    ) rounds
    where b is not null and c is not null
    having count(*) > 1
$$;

-- The logarithm of the median of a series' ok values in one run and context.
create type benchd_private.level as (level double precision, at timestamptz, n_ok bigint, run_id integer, context_id integer);

-- The changes between a series' consecutive runs, for the 31 runs nearest to
-- the comparison. Changes, unlike a spread around the mean, stay small when the
-- series once moved to another level.
create function benchd_private.changes(levels benchd_private.level[], around timestamptz)
returns table (change double precision, from_time timestamptz, to_time timestamptz, n_ok bigint)
language sql immutable as $$
    select * from (
        select level - lag(level) over in_time as change, lag(at) over in_time, at, n_ok
        from (select * from unnest(levels) order by abs(date_part('epoch', at - around)), run_id desc, context_id limit 31) nearest
        window in_time as (order by at, run_id, context_id)
    ) changes where change is not null
$$;

-- A row of a report whose sides were not interleaved: their series and times.
create type benchd_private.span as (row_number bigint, base uuid, candidate uuid, base_at timestamptz, candidate_at timestamptz);

-- What the other runs of its series say of their noise.
create type benchd_private.history as (
    row_number bigint,
    variance   double precision,
    df         bigint,
    -- No run lies between the sides.
    neighbours boolean,
    -- The usual launches in a run, and seconds between runs.
    n_ok       double precision,
    spacing    double precision
);

create function benchd_private.histories(spans benchd_private.span[], until timestamptz) returns setof benchd_private.history
language plpgsql stable as $$
declare
    wanted constant uuid[] := array(select distinct unnest(array[base, candidate]) from unnest(spans));
    results text;
    rest text := 'true';
begin
    if spans = '{}' then
        return;
    end if;
    if benchd_private.is_worth_summaries(format('r.workload_id = any(%L::integer[])',
        array(select id from benchd_private.workloads where series in (select unnest(wanted)))))
    then
        select * into results, rest from benchd_private.summarised(until);
    end if;
    return query execute format($query$
    with past as materialized (
        select series, array_agg(row(ln(median), at, n_ok, run_id, context_id)::benchd_private.level) as levels
        from (
            select g.series, g.run_id, g.context_id, g.median, g.n_ok, coalesce(g.at, run.started_at) as at from (
                select w.series, r.run_id, r.context_id, percentile_cont(0.5) within group (order by r.value) as median,
                       count(*) as n_ok, max(r.measured_at) as at
                from benchd_private.workloads w join benchd_private.receipts r on r.workload_id = w.id
                where w.series = any($2) and %s and %s
                group by 1, 2, 3
            ) g join benchd_private.runs run on run.id = g.run_id and run.kind <> 'ab'
            %s
        ) levels
        group by series
    )
    select span.row_number, noise.*
    from unnest($1) span left join past b on b.series = span.base left join past c on c.series = nullif(span.candidate, span.base)
    cross join lateral (
        select avg(change ^ 2) filter (where not under_test) / 2,
               -- Consecutive changes share a run, so three are worth two.
               count(*) filter (where not under_test) * 2 / 3,
               count(*) filter (where under_test) = 1,
               avg(h.n_ok::double precision),
               percentile_cont(0.5) within group (order by date_part('epoch', to_time - from_time)) filter (where not under_test)
        from (select * from benchd_private.changes(b.levels, span.base_at) union all
              select * from benchd_private.changes(c.levels, span.base_at) where c.levels is not null) h,
             lateral (select span.base = span.candidate and h.from_time < greatest(span.base_at, span.candidate_at)
                             and h.to_time > least(span.base_at, span.candidate_at)
                             or h.from_time = h.to_time) as flags (under_test)
    ) noise
    $query$, benchd_private.counting('r.status = ''ok'' and r.value > 0', until), rest,
        'union all select w.series, run_id, context_id, median, n_ok, at from ' || results
            || ' join benchd_private.workloads w on w.id = r.workload_id where w.series = any($2)')
    using spans, wanted;
end $$;

-- Up to "most" runs under the very conditions of the chosen point, nearest to it in time.
create function benchd_private.nearest_runs(chosen benchd_private.point, points benchd_private.point[], most integer)
returns setof benchd_private.point language sql immutable as $$
    select * from unnest(points) p
    where p.n_ok > 0 and p.context_id = chosen.context_id and (p.run_kind <> 'ab' or p.run_id = chosen.run_id)
    order by p.run_id <> chosen.run_id, abs(extract(epoch from p.at - chosen.at)), p.run_id desc
    limit most
$$;

-- One side of an unpaired comparison. The mean and the squares are of logarithms.
create function benchd_private.replicates(chosen benchd_private.point, points benchd_private.point[], most integer,
    out median double precision, out n integer, out mean double precision, out squares double precision, out seconds double precision,
    out run_ids integer[])
language plpgsql immutable as $$
begin
    if most = 1 or cardinality(points) = 1 then
        median := chosen.value; n := 1; mean := ln(chosen.value); squares := 0; seconds := 0; run_ids := array[chosen.run_id];
        return;
    end if;
    select percentile_cont(0.5) within group (order by p.value), count(*), avg(ln(p.value)),
           var_pop(ln(p.value)) * count(*), extract(epoch from max(p.at) - min(p.at)), array_agg(p.run_id)
    into median, n, mean, squares, seconds, run_ids
    from benchd_private.nearest_runs(chosen, points, most) p where p.value > 0;
end $$;

-- Sides that were not interleaved, with one run as one replicate.
--
-- Machines drift, so consecutive runs are taken to be correlated by 0.5. Then n
-- runs are worth (n + 2) / 3 independent ones, their own spread understates the
-- noise to match, and runs far apart differ by twice the variance of neighbours.
-- Runs minutes apart say little about what an hour does, so up to a day the
-- variance grows as a random walk's, from the runs' spacing to the sides' gap.
create function benchd_private.unpaired_estimate(pair benchd_private.pair, past benchd_private.history)
returns benchd_private.estimate language plpgsql stable as $$
declare
    base constant benchd_private.point := pair.base;
    candidate constant benchd_private.point := pair.candidate;
    most constant integer := case when base.run_id = candidate.run_id then 1 else 5 end;
    b constant record := benchd_private.replicates(base, pair.base_points, most);
    c constant record := benchd_private.replicates(candidate, pair.candidate_points, most);
    df integer := b.n + c.n - 2;
    -- The variance of each side's mean, as a share of one run's.
    base_share constant double precision := 3.0 / (b.n + 2);
    candidate_share constant double precision := 3.0 / (c.n + 2);
    variance double precision := (b.squares + c.squares) / nullif(b.n * (1 - base_share) + c.n * (1 - candidate_share), 0);
    method text := case when df > 0 then 'run-to-run noise' end;
    -- To a random walk, the mean of a stretch lies a third of the way into it.
    gap constant double precision := least(abs(extract(epoch from candidate.at - base.at)) + (b.seconds + c.seconds) / 3, 86400);
    drift double precision := gap * df / nullif(b.seconds + c.seconds, 0);
begin
    if drift > 1.5 then
        -- A few medians minutes apart may agree by luck, where their launches show that the machine is restless.
        -- A median's variance is pi / 2 times a mean's.
        variance := greatest(variance, (
            select avg(spread) from unnest(pair.base_points || pair.candidate_points) p,
                lateral (select var_samp(ln(reading)) * pi() / 2 / p.n_ok from unnest(p.readings) reading where reading > 0) as launches (spread)
            where p.run_id = any(b.run_ids || c.run_ids)));
    end if;
    if df < 4 and past.df > df then
        df := past.df;
        method := 'series history';
        -- A side with fewer launches than the series' usual run is noisier than it.
        variance := past.variance * greatest(1, past.n_ok / least(base.n_ok, candidate.n_ok));
        drift := greatest(gap / nullif(past.spacing, 0), case when past.neighbours and b.n + c.n = 2 then 1 else 2 end);
    end if;
    return row(b.median, c.median, b.n, c.n, c.mean - b.mean, sqrt(variance * greatest(1, drift) * (base_share + candidate_share)),
               nullif(df, 0), method, b.run_ids || c.run_ids)::benchd_private.estimate;
end $$;

-- Sides whose change gets no interval.
create function benchd_private.plain_estimate(base benchd_private.point, candidate benchd_private.point)
returns benchd_private.estimate language sql immutable as $$
    select row(base.value, candidate.value, coalesce(base.n_ok, 0), coalesce(candidate.n_ok, 0), null, null, null, null,
               array_remove(array[base.run_id, candidate.run_id], null))::benchd_private.estimate
$$;

-- Sides with a value that is not positive, as a count may be, by Student's t on the values.
-- The replicates are runs. Launches stand in for them if they were interleaved, or all read the same.
create function benchd_private.count_estimate(pair benchd_private.pair) returns benchd_private.estimate
language sql immutable as $$
    with runs as (
        select false as is_candidate, p.* from benchd_private.nearest_runs(pair.base, pair.base_points, 5) p union all
        select true, p.* from benchd_private.nearest_runs(pair.candidate, pair.candidate_points, 5) p
    ), design as (
        select count(*) > 2 and (pair.base).run_id <> (pair.candidate).run_id as by_run,
               (pair.base).run_id = (pair.candidate).run_id and (pair.base).run_kind = 'run' as interleaved
        from runs
    ), sides as (
        select is_candidate, percentile_cont(0.5) within group (order by reading) as median, count(*)::integer as n, avg(reading) as mean,
               case when min(reading) = max(reading) then 0 else var_pop(reading) * count(*) end as squares, array_agg(run_id) as run_ids
        from runs, design, unnest(case when by_run then array[value] else readings end) reading
        where by_run or run_id = case when is_candidate then (pair.candidate).run_id else (pair.base).run_id end
        group by is_candidate
    )
    select row(b.median, c.median, b.n, c.n, c.mean - b.mean, sqrt((b.squares + c.squares) / df * (1.0 / b.n + 1.0 / c.n)), df,
               case when df is null then null when interleaved then 'paired rounds' else 'run-to-run noise' end,
               b.run_ids || c.run_ids)::benchd_private.estimate
    from sides b, sides c, design,
         lateral (select case when by_run or interleaved or b.squares + c.squares = 0 then nullif(b.n + c.n - 2, 0) end) as degrees (df)
    where not b.is_candidate and c.is_candidate
$$;
