-- +goose Up

-- The second half of delta: from pairs to the rows of a report.

create type benchd.comparison as (
    test              text,
    model             text,
    quant             text,
    conditions        jsonb,
    metric            text,
    better            text,
    base              double precision,
    candidate         double precision,
    delta             double precision,
    delta_pct         double precision,
    ci_low_pct        double precision,
    ci_high_pct       double precision,
    n_base            integer,
    n_candidate       integer,
    peak_mem_delta_gb double precision,
    verdict           text,
    differs           text[],
    warnings          text[],
    method            text,
    margin_pct        double precision,
    base_only         jsonb,
    candidate_only    jsonb,
    base_run          text,
    candidate_run     text,
    runs_left_out     integer
);

comment on type benchd.comparison is 'A row of delta(): one series of the base against one of the candidate.';
comment on column benchd.comparison.test is 'The test, if the sides share it.';
comment on column benchd.comparison.model is 'The model, if the sides share it.';
comment on column benchd.comparison.quant is 'The quantization, if the sides share it.';
comment on column benchd.comparison.conditions is 'The conditions that the sides share.';
comment on column benchd.comparison.metric is 'What base and candidate measure.';
comment on column benchd.comparison.better is 'Which way the metric improves: higher or lower.';
comment on column benchd.comparison.base is 'The base''s typical value.';
comment on column benchd.comparison.candidate is 'The candidate''s typical value.';
comment on column benchd.comparison.delta is 'candidate - base.';
comment on column benchd.comparison.delta_pct is 'delta in percent of base; null if base is 0.';
comment on column benchd.comparison.ci_low_pct is 'The low end of the interval. All intervals of a report hold together, with 95% confidence.';
comment on column benchd.comparison.ci_high_pct is 'The high end of the interval.';
comment on column benchd.comparison.n_base is 'The base''s replicates: rounds if the sides were interleaved, else runs.';
comment on column benchd.comparison.n_candidate is 'The candidate''s replicates.';
comment on column benchd.comparison.peak_mem_delta_gb is 'The change in peak memory, in 2^30 bytes.';
comment on column benchd.comparison.verdict is 'same, faster, slower, inconclusive, unreplicated, confounded, failed or unmatched.';
comment on column benchd.comparison.differs is 'The keys, besides the treatment, that confound the row.';
comment on column benchd.comparison.warnings is 'What a reader should know before trusting the row.';
comment on column benchd.comparison.method is 'Where the interval comes from: sequential, paired rounds, run-to-run noise or series history.';
comment on column benchd.comparison.margin_pct is 'The largest change that counts as none.';
comment on column benchd.comparison.base_only is 'The base''s conditions that the candidate does not share.';
comment on column benchd.comparison.candidate_only is 'The candidate''s conditions that the base does not share.';
comment on column benchd.comparison.base_run is 'The run that the base comes from; of several, the one nearest the change.';
comment on column benchd.comparison.candidate_run is 'The same for the candidate.';
comment on column benchd.comparison.runs_left_out is 'How many matching runs the row''s values do not use.';

-- +goose StatementBegin
create function benchd_private.pair_warnings(pair benchd_private.pair, shown benchd.comparison) returns text[]
language plpgsql stable as $$
declare
    base constant benchd_private.point := pair.base;
    candidate constant benchd_private.point := pair.candidate;
begin
    return array(
        select format('%s of the %s''s %s launches did not count (%s)', (p).n_not_ok, side, (p).n_ok + (p).n_not_ok, (p).reason)
        from (values (base, 'base'), (candidate, 'candidate')) as sides (p, side) where (p).n_not_ok > 0
        union all
        select format('the %s has no receipt of this test and metric', side)
        from (values (base, 'base'), (candidate, 'candidate')) as sides (p, side) where (p).series is null
        union all
        select 'a value is zero or negative, so the change has no interval'
        where base.n_ok > 0 and candidate.n_ok > 0 and not (base.positive and candidate.positive)
        union all
        select 'the sides were not interleaved, so anything unrecorded that changed between them counts as the treatment'
        where shown.method in ('run-to-run noise', 'series history')
        union all
        select 'both builds are the same bytes, in the program and its libraries'
        where shown.conditions ? 'build_hash' and shown.base_only ? 'build'
        union all (
            select format('%s differs between the builds: %s against %s', key,
                          coalesce(shown.base_only ->> key, 'none'), coalesce(shown.candidate_only ->> key, 'none'))
            from jsonb_object_keys(shown.base_only || shown.candidate_only) key where key like 'default.%' order by key)
        union all (
            select distinct warning from benchd_private.receipts r, unnest(r.warnings) warning
            where r.id = any(base.ids || candidate.ids) order by warning));
end $$;
-- +goose StatementEnd

-- The warnings that come of how the question was put, which a stored verdict cannot hold.
-- +goose StatementBegin
create function benchd_private.with_question_warnings(shown benchd.comparison, pair benchd_private.pair, ignored text[],
    candidate_runs integer[])
returns benchd.comparison language plpgsql stable as $$
begin
    shown.warnings := shown.warnings || array(
        select format('%s differs and is ignored: %s against %s', key,
                      coalesce(shown.base_only ->> key, 'none'), coalesce(shown.candidate_only ->> key, 'none'))
        from unnest(ignored) key where (shown.base_only || shown.candidate_only) ? key
        union all
        select format('the %s has since been measured under another build or environment; choose those runs with --where', side)
        from (values (pair.base, pair.base_points[1], 'base'), (pair.candidate, pair.candidate_points[1], 'candidate')) as sides (used, newest, side)
        where (newest).run_id <> (used).run_id and (newest).context_id <> (used).context_id and (newest).n_ok > 0
        union all
        select 'a newer run of both sides has this test for the base only, so the row is from an older one'
        where (pair.base_points[1]).run_id = any(candidate_runs) and (pair.base_points[1]).at > (pair.candidate_points[1]).at
          and (pair.base_points[1]).run_id <> (pair.candidate_points[1]).run_id);
    return shown;
end $$;
-- +goose StatementEnd

-- Replaces a row's figures by those that ab stored, turned around if the
-- sides are. The verdict is drawn again only for another margin.
-- +goose StatementBegin
create function benchd_private.with_ab_verdict(shown benchd.comparison, base benchd_private.point, margin double precision, report_rows bigint)
returns benchd.comparison language plpgsql stable as $$
declare
    kept benchd_private.verdicts;
    stored benchd.comparison;
begin
    select * into kept from benchd_private.verdicts v where v.run_id = base.run_id and v.position = base.ab_position;
    stored := jsonb_populate_record(null::benchd.comparison, kept.comparison);
    shown.method := stored.method;
    shown.margin_pct := coalesce(margin, stored.margin_pct);
    if base.ab_candidate then
        select stored.candidate, stored.base, -stored.delta, stored.n_candidate, stored.n_base, -stored.peak_mem_delta_gb,
               1e4 / nullif(100 + stored.delta_pct, 0) - 100,
               1e4 / nullif(100 + stored.ci_high_pct, 0) - 100, 1e4 / nullif(100 + stored.ci_low_pct, 0) - 100
        into shown.base, shown.candidate, shown.delta, shown.n_base, shown.n_candidate, shown.peak_mem_delta_gb,
             shown.delta_pct, shown.ci_low_pct, shown.ci_high_pct;
    else
        select stored.base, stored.candidate, stored.delta, stored.n_base, stored.n_candidate, stored.peak_mem_delta_gb,
               stored.delta_pct, stored.ci_low_pct, stored.ci_high_pct, stored.verdict, stored.warnings, stored.differs
        into shown.base, shown.candidate, shown.delta, shown.n_base, shown.n_candidate, shown.peak_mem_delta_gb,
             shown.delta_pct, shown.ci_low_pct, shown.ci_high_pct, shown.verdict, shown.warnings, shown.differs;
    end if;
    if not (base.ab_candidate and shown.verdict = 'failed') and stored.verdict in ('same', 'faster', 'slower', 'inconclusive')
       and (base.ab_candidate or shown.margin_pct <> stored.margin_pct) then
        shown.verdict := benchd_private.judge(shown.delta_pct, shown.ci_low_pct, shown.ci_high_pct, shown.margin_pct, shown.better);
    end if;
    if report_rows > kept.report_rows then
        shown.warnings := shown.warnings || 'ab''s error rate covers its own report, which had fewer rows than this one'::text;
    end if;
    return shown;
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd_private.describe(pair benchd_private.pair, differs text[], estimate benchd_private.estimate,
    half_width double precision, margin double precision)
returns benchd.comparison language plpgsql stable as $$
declare
    base constant benchd_private.point := pair.base;
    candidate constant benchd_private.point := pair.candidate;
    b constant jsonb := benchd_private.conditions_of(base);
    c constant jsonb := case when candidate.blind and b ? 'test' then jsonb_build_object('test', b -> 'test') else '{}' end
                        || benchd_private.conditions_of(candidate);
    shown benchd.comparison;
begin
    select coalesce(jsonb_object_agg(key, value) filter (where b is null or c is null or b -> key = c -> key), '{}'),
           coalesce(jsonb_object_agg(key, b -> key) filter (where b ? key and b -> key <> coalesce(c -> key, 'null') and c is not null), '{}'),
           coalesce(jsonb_object_agg(key, c -> key) filter (where c ? key and c -> key <> coalesce(b -> key, 'null') and b is not null), '{}')
    into shown.conditions, shown.base_only, shown.candidate_only
    from jsonb_each(coalesce(b || c, b, c));
    shown.test := shown.conditions ->> 'test';
    shown.model := shown.conditions ->> 'model';
    shown.quant := shown.conditions ->> 'quant';
    select metric, better into shown.metric, shown.better
    from benchd_private.workloads where id = coalesce(base.workload_id, candidate.workload_id);

    shown.base := estimate.base;
    shown.candidate := estimate.candidate;
    shown.n_base := estimate.n_base;
    shown.n_candidate := estimate.n_candidate;
    shown.method := estimate.method;
    shown.margin_pct := margin;
    shown.differs := differs;
    shown.delta := shown.candidate - shown.base;
    shown.delta_pct := 100 * shown.delta / nullif(abs(shown.base), 0);
    if half_width is not null then
        -- With one degree of freedom and many rows, exp() could overflow.
        shown.ci_low_pct := 100 * (shown.candidate / shown.base * exp(-least(half_width, 100)) - 1);
        shown.ci_high_pct := 100 * (shown.candidate / shown.base * exp(least(half_width, 100)) - 1);
    end if;
    shown.verdict := case
        when coalesce(base.n_ok, 0) = 0 or candidate.series is null then 'unmatched'
        when differs <> '{}' then 'confounded'
        -- The rule of ab, which one mishap does not trip.
        when candidate.n_ok = 0 or candidate.n_not_ok >= 2 + 2 * base.n_not_ok then 'failed'
        when base.positive and candidate.value <= 0 and shown.better = 'higher' then 'failed'
        when half_width is null and (base.positive and candidate.positive or base.n_ok + candidate.n_ok = 2) then 'unreplicated'
        else benchd_private.judge(shown.delta_pct, shown.ci_low_pct, shown.ci_high_pct, margin, shown.better) end;

    select max(peak_mem_gb) filter (where id = any(candidate.ids)) - max(peak_mem_gb) filter (where id = any(base.ids))
    into shown.peak_mem_delta_gb from benchd_private.receipts where id = any(base.ids || candidate.ids) and status = 'ok';
    shown.base_run := (select name from benchd_private.runs where id = base.run_id);
    shown.candidate_run := (select name from benchd_private.runs where id = candidate.run_id);
    shown.runs_left_out := (select count(distinct p.run_id) from unnest(pair.base_points || pair.candidate_points) p
                            where p.run_id <> all(estimate.run_ids));
    shown.warnings := benchd_private.pair_warnings(pair, shown);
    return shown;
end $$;
-- +goose StatementEnd

-- Each side's points. Receipts that both selectors match go to the narrower
-- one, so that quant=Q8_0 against quant=* compares all the others with Q8_0.
-- +goose StatementBegin
create function benchd_private.sides(base benchd_private.term[], candidate benchd_private.term[], free text[],
    out bases benchd_private.point[], out candidates benchd_private.point[])
language plpgsql stable as $$
declare
    in_base constant text := benchd_private.predicate(base);
    in_candidate constant text := benchd_private.predicate(candidate);
    overlap constant boolean := benchd_private.matches_any(base || candidate);
begin
    perform benchd_private.require_match(base), benchd_private.require_match(candidate);
    bases := benchd_private.points(in_base, free);
    candidates := benchd_private.points(
        case when overlap then format('%s and (%s) is not true', in_candidate, in_base) else in_candidate end, free);
    if overlap and candidates = '{}' then
        bases := benchd_private.points(format('%s and (%s) is not true', in_base, in_candidate), free);
        candidates := benchd_private.points(in_candidate, free);
    end if;
    if bases = '{}' or candidates = '{}' then
        raise no_data_found using message = case
            when overlap then 'both selectors match the same receipts; name what differs, as in: quant=Q8_0 quant=Q4_K_M'
            else format('every receipt of the %s is retracted', case when bases = '{}' then 'base' else 'candidate' end) end;
    end if;
    select benchd_private.attributed(bases, candidates, free), benchd_private.attributed(candidates, bases, free) into bases, candidates;
end $$;
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd.delta(base text, candidate text, within text default '', ignore text[] default '{}',
    margin double precision default null)
returns setof benchd.comparison language plpgsql stable set jit = off as $$
declare
    filter constant benchd_private.term[] := benchd_private.terms(within);
    base_terms constant benchd_private.term[] := benchd_private.terms(base) || filter;
    candidate_terms constant benchd_private.term[] := benchd_private.terms(candidate) || filter;
    ignored constant text[] := array(select lower(trim(key)) from unnest(ignore) key);
    free constant text[] := benchd_private.free_keys(base_terms, candidate_terms, ignored);
    unknown constant text := (select min(key) from unnest(ignored) key where key not in (select k.key from benchd_private.condition_keys k));
    sides record;
begin
    if margin < 0 or margin >= 100 then
        raise invalid_parameter_value using message = 'the margin is a percentage, from 0 to below 100';
    end if;
    if benchd_private.terms(base) = '{}' or benchd_private.terms(candidate) = '{}' then
        raise invalid_parameter_value using message = 'a side is empty; name both, as in: quant=Q8_0 quant=Q4_K_M';
    end if;
    sides := benchd_private.sides(base_terms, candidate_terms, free);
    if unknown is not null then
        raise invalid_parameter_value using message = format('there is no condition "%s" to ignore; the nearest keys are: %s',
            unknown, benchd_private.nearest_words(unknown, array(select key::text from benchd_private.condition_keys)));
    end if;
    -- A key that only one side names pairs each of its values with every other.
    if (select sum(b.arms * c.arms)
        from (select workload_key, count(distinct series) as arms from unnest(sides.bases) group by 1) b
        join (select workload_key, count(distinct series) as arms from unnest(sides.candidates) group by 1) c using (workload_key)) > 50000
    then
        raise invalid_parameter_value using message = 'the sides make more than 50000 pairs of series; narrow both with --where';
    end if;
    return query
    with paired as materialized (
        select p as pair,
               coalesce((p.base).run_id = (p.candidate).run_id and (p.base).ab_position = (p.candidate).ab_position, false) as of_ab,
               case when (p.base).series is null or (p.candidate).series is null then '{}'
                    else benchd_private.differing(p.base, p.candidate, free) end as differs
        from benchd_private.pairs(sides.bases, sides.candidates, free, case when 'label' = any(free) then free else ignored end) p
    ), estimated as materialized (
        -- ab's verdict answers this question only if its sides differed in nothing else.
        select pair, of_ab and differs = '{}' as by_ab, differs, benchd_private.estimate_change(pair, differs = '{}' and not of_ab) as estimate
        from paired
    ), report as (
        select count(*) as tested from estimated where by_ab or (estimate).df is not null
    ), critical as materialized (
        -- Each interval gets an equal share of the report's 5%.
        select df, benchd_private.t_critical(df, 0.05 / tested) as t
        from (select distinct (estimate).df from estimated where (estimate).df is not null) degrees, report
    ), described as materialized (
        select pair, by_ab, benchd_private.describe(pair, differs, estimate, t * (estimate).standard_error, coalesce(margin, 2)) as shown
        from estimated left join critical on critical.df = (estimate).df
    ), settled as materialized (
        select benchd_private.with_question_warnings(
            case when by_ab then benchd_private.with_ab_verdict(shown, (pair).base, margin, tested) else shown end, pair, ignored,
            (select array_agg(distinct p.run_id) from unnest(sides.candidates) p)) as shown
        from described, report
    )
    select (shown).* from settled
    order by ((shown).conditions - 'test' - 'model_hash' - 'model_size' - 'build_hash')::text collate "C",
             substring((shown).test from '^[^0-9]*') collate "C", length((shown).test), (shown).test collate "C",
             (shown).metric, (shown).base_only::text collate "C", (shown).candidate_only::text collate "C";
end $$;
-- +goose StatementEnd

comment on function benchd.delta is
    'Compares two selectors, one row per pair of series. within narrows both sides, ignore accepts differences in those keys, and margin is the largest change in percent that counts as none (2, or for a run of ab its own).';
