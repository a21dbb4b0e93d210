-- +goose Up

-- The statistics of delta. Changes are measured as differences of logarithms.

create type benchd_private.estimate as (
    base           double precision,
    candidate      double precision,
    n_base         integer,
    n_candidate    integer,
    -- Of ln(candidate / base); null when there is no measure of noise.
    standard_error double precision,
    df             integer,
    method         text,
    run_ids        integer[]
);

-- The t with P(|T| > t) = alpha. For whole degrees of freedom that probability
-- is a finite series in the angle atan(t / sqrt(df)), which is then bisected.
-- More than 200 degrees count as 200, which widens an interval very slightly.
-- +goose StatementBegin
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
-- +goose StatementEnd

-- Both sides in one run of shuffled rounds: each round is a pair.
-- +goose StatementBegin
create function benchd_private.paired_estimate(base benchd_private.point, candidate benchd_private.point)
returns benchd_private.estimate language plpgsql stable as $$
begin
    return (
        select row(exp(avg(b.level order by round)), exp(avg(c.level order by round)), count(*), count(*),
                   stddev_samp(c.level - b.level order by round) / sqrt(count(*)), count(*) - 1,
                   'paired rounds', array[base.run_id])::benchd_private.estimate
        from (select round, avg(ln(value)) as level from benchd_private.receipts where id = any(base.ids) group by round) b
        join (select round, avg(ln(value)) as level from benchd_private.receipts where id = any(candidate.ids) group by round) c
        using (round)
        having count(*) > 1);
end $$;
-- +goose StatementEnd

-- The changes between a series' consecutive runs, for the 31 runs nearest to
-- the comparison. Changes, unlike a spread around the mean, stay small when the
-- series once moved to another level.
-- +goose StatementBegin
create function benchd_private.history(of_series uuid, around timestamptz)
returns table (change double precision, from_time timestamptz, to_time timestamptz, n_ok bigint)
language sql stable as $$
    select * from (
        select level - lag(level) over in_time as change, lag(at) over in_time, at, n_ok
        from (
            select avg(ln(r.value) order by r.id) as level, coalesce(max(r.measured_at), run.started_at) as at,
                   count(*) as n_ok, run.id, r.context_id
            from benchd_private.workloads w
            join benchd_private.receipts r on r.workload_id = w.id
            join benchd_private.runs run on run.id = r.run_id
            where w.series = of_series and r.status = 'ok' and r.value > 0 and run.kind <> 'ab'
              and not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id)
            group by run.id, r.context_id
            order by abs(extract(epoch from coalesce(max(r.measured_at), run.started_at) - around)), run.id desc
            limit 31
        ) levels
        window in_time as (order by at, id, context_id)
    ) changes where change is not null
$$;
-- +goose StatementEnd

-- One side of an unpaired comparison: up to "most" runs under the very
-- conditions of the chosen point, nearest to it in time.
-- +goose StatementBegin
create function benchd_private.replicates(chosen benchd_private.point, points benchd_private.point[], most integer,
    out value double precision, out n integer, out squares double precision, out seconds double precision, out run_ids integer[])
language sql immutable as $$
    select case when min(value) = max(value) then min(value) else exp(avg(ln(value))) end, count(*),
           var_pop(ln(value)) * count(*), extract(epoch from max(at) - min(at)), array_agg(run_id)
    from (
        select p.value, p.run_id, p.at from unnest(points) p
        where p.positive and p.context_id = chosen.context_id and (p.run_kind <> 'ab' or p.run_id = chosen.run_id)
        order by p.run_id <> chosen.run_id, abs(extract(epoch from p.at - chosen.at)), p.run_id desc
        limit most
    ) nearest
$$;
-- +goose StatementEnd

-- Sides that were not interleaved, with one run as one replicate.
--
-- Machines drift, so consecutive runs are taken to be correlated by 0.5. Then n
-- runs are worth (n + 2) / 3 independent ones, their own spread understates the
-- noise to match, and runs far apart differ by twice the variance of neighbours.
-- Runs minutes apart say little about what an hour does, so up to a day the
-- variance grows as a random walk's, from the runs' spacing to the sides' gap.
-- +goose StatementBegin
create function benchd_private.unpaired_estimate(pair benchd_private.pair) returns benchd_private.estimate
language plpgsql stable as $$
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
    past record;
begin
    if df < 4 then
        select avg(change ^ 2) filter (where not under_test) / 2 as variance,
               -- Consecutive changes share a run, so three are worth two.
               count(*) filter (where not under_test) * 2 / 3 as df,
               count(*) filter (where under_test) = 1 as neighbours,
               avg(n_ok) as n_ok,
               percentile_cont(0.5) within group (order by extract(epoch from to_time - from_time)) filter (where not under_test) as spacing
        into past
        from (select base.series, base.at union select candidate.series, base.at) as sides (series, at),
             benchd_private.history(sides.series, sides.at) h,
             lateral (select base.series = candidate.series and h.from_time < greatest(base.at, candidate.at)
                             and h.to_time > least(base.at, candidate.at)
                             or h.from_time = h.to_time) as flags (under_test);
        if past.df > df then
            df := past.df;
            method := 'series history';
            -- A side with fewer launches than the series' usual run is noisier than it.
            variance := past.variance * greatest(1, past.n_ok / least(base.n_ok, candidate.n_ok));
            drift := greatest(gap / nullif(past.spacing, 0), case when past.neighbours and b.n + c.n = 2 then 1 else 2 end);
        end if;
    end if;
    return row(b.value, c.value, b.n, c.n, sqrt(variance * greatest(1, drift) * (base_share + candidate_share)), nullif(df, 0), method,
               b.run_ids || c.run_ids)::benchd_private.estimate;
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd_private.estimate_change(pair benchd_private.pair, comparable boolean) returns benchd_private.estimate
language plpgsql stable as $$
declare
    base constant benchd_private.point := pair.base;
    candidate constant benchd_private.point := pair.candidate;
    paired benchd_private.estimate;
begin
    if comparable and base.positive and candidate.positive then
        if base.run_id = candidate.run_id and base.run_kind = 'run' then
            paired := benchd_private.paired_estimate(base, candidate);
        end if;
        return case when paired.df > 0 then paired else benchd_private.unpaired_estimate(pair) end;
    end if;
    return row(base.value, candidate.value, coalesce(base.n_ok, 0), coalesce(candidate.n_ok, 0), null, null, null,
               array_remove(array[base.run_id, candidate.run_id], null))::benchd_private.estimate;
end $$;
-- +goose StatementEnd

-- The rule of receipts.Judge.
-- +goose StatementBegin
create function benchd_private.judge(delta_pct double precision, low_pct double precision, high_pct double precision,
    margin_pct double precision, better text) returns text
language sql immutable as $$
    select case when low_pct is null or high_pct is null then 'inconclusive'
                when low_pct >= -margin_pct and high_pct <= margin_pct then 'same'
                when low_pct <= 0 and high_pct >= 0 or abs(delta_pct) <= margin_pct then 'inconclusive'
                when (delta_pct > 0) = (better = 'higher') then 'faster'
                else 'slower' end
$$;
-- +goose StatementEnd
