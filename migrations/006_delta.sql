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

-- A report may have 50,000 rows. So what runs for each of them asks in plain
-- expressions whether a query is needed, since starting one costs 20 times more.

-- +goose StatementBegin
create function benchd_private.side_warnings(p benchd_private.point, side text) returns text[]
language sql stable as $$
    select case when p.series is null then array[format('the %s has no receipt of this test and metric', side)]
                when p.n_not_ok > 0 then
                    array[format('%s of the %s''s %s launches did not count (%s)', p.n_not_ok, side, p.n_ok + p.n_not_ok, p.reason)]
                else '{}' end
$$;
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd_private.pair_warnings(base benchd_private.point, candidate benchd_private.point, shown benchd.comparison)
returns text[] language plpgsql stable as $$
declare
    warnings text[] := benchd_private.side_warnings(base, 'base') || benchd_private.side_warnings(candidate, 'candidate');
begin
    if base.n_ok > 0 and candidate.n_ok > 0 and not (base.positive and candidate.positive) then
        warnings := warnings || text 'a value is zero or negative, so the change has no interval';
    end if;
    if shown.method in ('run-to-run noise', 'series history') then
        warnings := warnings || text 'the sides were not interleaved, so anything unrecorded that changed between them counts as the treatment';
    end if;
    if shown.conditions ? 'build_hash' and shown.base_only ? 'build' then
        warnings := warnings || text 'both builds are the same bytes, in the program and its libraries';
    end if;
    if strpos((shown.base_only || shown.candidate_only)::text, '"default.') > 0 then
        warnings := warnings || array(
            select format('%s differs between the builds: %s against %s', key,
                          coalesce(shown.base_only ->> key, 'none'), coalesce(shown.candidate_only ->> key, 'none'))
            from jsonb_object_keys(shown.base_only || shown.candidate_only) key where key like 'default.%' order by key);
    end if;
    if base.warned or candidate.warned then
        warnings := warnings || array(
            select distinct warning from benchd_private.receipts r, unnest(r.warnings) warning
            where r.id = any(base.ids || candidate.ids) order by warning);
    end if;
    return warnings;
end $$;
-- +goose StatementEnd

-- The warnings that come of how the question was put, which a stored verdict cannot hold.
-- +goose StatementBegin
create function benchd_private.with_question_warnings(shown benchd.comparison, pair benchd_private.pair, ignored text[],
    candidate_runs integer[])
returns benchd.comparison language plpgsql stable as $$
declare
    base constant benchd_private.point := pair.base_points[1];
    candidate constant benchd_private.point := pair.candidate_points[1];
begin
    if shown.base_only ?| ignored or shown.candidate_only ?| ignored then
        shown.warnings := shown.warnings || array(
            select format('%s differs and is ignored: %s against %s', key,
                          coalesce(shown.base_only ->> key, 'none'), coalesce(shown.candidate_only ->> key, 'none'))
            from unnest(ignored) key where (shown.base_only || shown.candidate_only) ? key);
    end if;
    if base.run_id <> (pair.base).run_id or candidate.run_id <> (pair.candidate).run_id then
        shown.warnings := shown.warnings || array(
            select format('the %s has since been measured under another build or environment; choose those runs with --where', side)
            from (values (pair.base, base, 'base'), (pair.candidate, candidate, 'candidate')) as sides (used, newest, side)
            where (newest).run_id <> (used).run_id and (newest).context_id <> (used).context_id and (newest).n_ok > 0);
    end if;
    if base.run_id <> candidate.run_id and base.at > candidate.at and base.run_id = any(candidate_runs) then
        shown.warnings := shown.warnings || text 'a newer run of both sides has this test for the base only, so the row is from an older one';
    end if;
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

-- The part of a row that says what is compared. The planner inlines it.
-- +goose StatementBegin
create function benchd_private.subject(pair benchd_private.pair, used_runs integer[], free text[])
returns table (conditions jsonb, base_only jsonb, candidate_only jsonb, metric text, better text, base_run text, candidate_run text, runs_left_out integer)
language sql stable as $$
    -- Each operation on jsonb rebuilds all of it, so the large half is left alone where the sides share it.
    select case when keys is null then coalesce(bw || bc, cw || cc) when bw ?| keys then (bw || bc) - keys else bw || (bc - keys) end,
           coalesce(jsonb_strip_nulls(base_only), '{}'), coalesce(jsonb_strip_nulls(candidate_only), '{}'),
           metric, better,
           (select name::text from benchd_private.runs where id = (pair.base).run_id),
           (select name::text from benchd_private.runs where id = (pair.candidate).run_id),
           (select count(distinct run_id)::integer
            from (select unnest(p.run_id || p.unread_runs) from unnest(pair.base_points || pair.candidate_points) p) as matching (run_id)
            where run_id <> all(used_runs))
    from (
        select bw.conditions as bw, bc.conditions as bc, cc.conditions as cc,
               case when (pair.candidate).blind and bw.test is not null then jsonb_build_object('test', bw.test) || cw.conditions
                    else cw.conditions end as cw,
               coalesce(bw.metric, cw.metric) as metric, coalesce(bw.better, cw.better) as better,
               -- Looking at every key would take a tenth of a large report's time.
               case when bw.id = cw.id then array(select jsonb_object_keys(bc.conditions || cc.conditions))
                    when bc.id = cc.id and bw.conditions - free = cw.conditions - free then free
                    else array(select jsonb_object_keys(bw.conditions || cw.conditions || (bc.conditions || cc.conditions))) end as may_differ
        from (select) as one_row
        left join benchd_private.workloads bw on bw.id = (pair.base).workload_id
        left join benchd_private.contexts bc on bc.id = (pair.base).context_id
        left join benchd_private.workloads cw on cw.id = (pair.candidate).workload_id
        left join benchd_private.contexts cc on cc.id = (pair.candidate).context_id
        offset 0
    ) sides, lateral (
        select array_agg(key) as keys, jsonb_object_agg(key, b) as base_only, jsonb_object_agg(key, c) as candidate_only
        from (select unnest(may_differ)) as all_keys (key),
             lateral (select coalesce(bw ->> key, bc ->> key) collate "C", coalesce(cw ->> key, cc ->> key)) as sides (b, c)
        where b is distinct from c
    ) apart
$$;
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd_private.describe(subject record, base benchd_private.point, candidate benchd_private.point, differs text[],
    estimate benchd_private.estimate, half_width double precision, margin double precision)
returns benchd.comparison language plpgsql stable as $$
declare
    shown benchd.comparison;
begin
    shown.conditions := subject.conditions;
    shown.base_only := subject.base_only;
    shown.candidate_only := subject.candidate_only;
    shown.metric := subject.metric;
    shown.better := subject.better;
    shown.base_run := subject.base_run;
    shown.candidate_run := subject.candidate_run;
    shown.runs_left_out := subject.runs_left_out;
    shown.test := shown.conditions ->> 'test';
    shown.model := shown.conditions ->> 'model';
    shown.quant := shown.conditions ->> 'quant';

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

    shown.peak_mem_delta_gb := candidate.peak_mem_gb - base.peak_mem_gb;
    shown.warnings := benchd_private.pair_warnings(base, candidate, shown);
    return shown;
end $$;
-- +goose StatementEnd

-- Each side's points. Receipts that both selectors match go to the narrower
-- one, so that quant=Q8_0 against quant=* compares all the others with Q8_0.
-- +goose StatementBegin
create function benchd_private.sides(base benchd_private.term[], candidate benchd_private.term[], free text[], until timestamptz,
    out bases benchd_private.point[], out candidates benchd_private.point[], out in_base text, out in_candidate text)
language plpgsql stable as $$
declare
    of_base text := benchd_private.predicate(base, resolve => true);
    of_candidate text := benchd_private.predicate(candidate, resolve => true);
    overlap constant boolean := benchd_private.matches_any(base || candidate, resolve => true);
    candidate_has_more boolean;
    outlines record;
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
    outlines := benchd_private.outlines(of_base, of_candidate, until);
    bases := benchd_private.newest_points(in_base, free, outlines.bases);
    candidates := benchd_private.newest_points(in_candidate, free, outlines.candidates);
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
-- +goose StatementEnd

-- +goose StatementBegin
create function benchd.delta(base text, candidate text, within text default '', ignore text[] default '{}',
    margin double precision default null, until timestamptz default null)
returns setof benchd.comparison language plpgsql stable
set jit = off set work_mem = '64MB' set enable_memoize = off set random_page_cost = 1.1 as $$
declare
    filter constant benchd_private.term[] := benchd_private.terms(within);
    base_terms constant benchd_private.term[] := benchd_private.terms(base) || filter;
    candidate_terms constant benchd_private.term[] := benchd_private.terms(candidate) || filter;
    ignored constant text[] := array(select lower(trim(key)) from unnest(ignore) key);
    free constant text[] := benchd_private.free_keys(base_terms, candidate_terms, ignored, until);
    unknown constant text := (select min(key) from unnest(ignored) key where key not in (select k.key from benchd_private.condition_keys k));
    sides record;
begin
    if margin < 0 or margin >= 100 then
        raise invalid_parameter_value using message = 'the margin is a percentage, from 0 to below 100';
    end if;
    if benchd_private.terms(base) = '{}' or benchd_private.terms(candidate) = '{}' then
        raise invalid_parameter_value using message = 'a side is empty; name both, as in: quant=Q8_0 quant=Q4_K_M';
    end if;
    sides := benchd_private.sides(base_terms, candidate_terms, free, until);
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
        from benchd_private.pairs(sides.bases, sides.candidates, free, case when 'label' = any(free) then free else ignored end,
                                  sides.in_base, sides.in_candidate) p
    ), in_rounds as materialized (
        -- ab's verdict answers this question only if its sides differed in nothing else.
        select row_number() over (), pair, differs, of_ab and differs = '{}' as by_ab, comparable, estimate
        from paired
        cross join lateral (select differs = '{}' and not of_ab and ((pair).base).positive and ((pair).candidate).positive) as flags (comparable)
        left join lateral benchd_private.paired_estimate((pair).base, (pair).candidate) estimate on comparable
    ), past as materialized (
        select row_number, history from benchd_private.histories(array(
            select row(row_number, ((pair).base).series, ((pair).candidate).series, ((pair).base).at, ((pair).candidate).at)::benchd_private.span
            from in_rounds where comparable and (estimate).df is null), until) history
    ), estimated as materialized (
        select pair, differs, by_ab, case
            when (estimate).df is not null then estimate
            when comparable then benchd_private.unpaired_estimate(pair, history)
            else benchd_private.plain_estimate((pair).base, (pair).candidate) end as estimate
        from in_rounds left join past using (row_number)
    ), report as (
        select count(*) as tested from estimated where by_ab or (estimate).df is not null
    ), critical as materialized (
        -- Each interval gets an equal share of the report's 5%.
        select df, benchd_private.t_critical(df, 0.05 / tested) as t
        from (select distinct (estimate).df from estimated where (estimate).df is not null) degrees, report
    ), described as materialized (
        select pair, by_ab, benchd_private.describe(subject, (pair).base, (pair).candidate, differs, estimate,
                                                    t * (estimate).standard_error, coalesce(margin, 2)) as shown
        from estimated left join critical on critical.df = (estimate).df, benchd_private.subject(pair, (estimate).run_ids, free) subject
    ), settled as materialized (
        select benchd_private.with_question_warnings(
            case when by_ab then benchd_private.with_ab_verdict(shown, (pair).base, margin, tested) else shown end, pair, ignored,
            array(select distinct unnest(p.run_id || p.unread_runs) from unnest(sides.candidates) p)) as shown
        from described, report
    )
    select (shown).* from settled
    order by ((shown).conditions - '{test,model_hash,model_size,build_hash}'::text[])::text collate "C",
             substring((shown).test from '^[^0-9]*') collate "C", length((shown).test), (shown).test collate "C",
             (shown).metric, (shown).base_only::text collate "C", (shown).candidate_only::text collate "C";
end $$;
-- +goose StatementEnd

comment on function benchd.delta is
    'Compares two selectors, one row per pair of series. within narrows both sides, ignore accepts differences in those keys, margin is the largest change in percent that counts as none (2, or for a run of ab its own), and until leaves out what was measured later.';
