-- The whole report.

-- If "most" is given, the checks and only so many other rows are described: the failed, the slower, the faster, those
-- that lack a launch or a side, and then the others. The rest have no conditions, nor the warnings that name any.
create function benchd_private.report(base text, candidate text, within text, ignore text[], margin double precision, until timestamptz, most integer)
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
    sides := benchd_private.sides(base_terms, candidate_terms, free, until, most is not null);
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
        -- Points from a summary lack their launches, which only the plainest of pairs can be judged without.
        select case when most is null or ((pair).base).positive and ((pair).candidate).positive and not (((pair).base).warned or ((pair).candidate).warned)
                                         and cardinality((pair).base_points) + cardinality((pair).candidate_points) = 2
                    then pair else benchd_private.pair_in_full(pair) end as pair, differs, left_out,
               coalesce(((pair).base).run_id = ((pair).candidate).run_id and ((pair).base).ab_position = ((pair).candidate).ab_position, false) as of_ab
        from benchd_private.with_omissions(array(
            select row(p, case when (p.base).series is null or (p.candidate).series is null then '{}'
                               else benchd_private.differing(p.base, p.candidate, free) end, false)::benchd_private.match
            from benchd_private.pairs(sides.bases, sides.candidates, free, case when 'label' = any(free) then free else ignored end,
                                      sides.in_base, sides.in_candidate) p), free)
    ), in_rounds as materialized (
        -- ab's verdict answers this question only if its sides differed in nothing else.
        select row_number() over (), pair, differs, left_out, of_ab and differs = '{}' as by_ab, comparable, estimate
        from paired
        cross join lateral (select differs = '{}' and not of_ab and ((pair).base).positive and ((pair).candidate).positive) as flags (comparable)
        left join lateral benchd_private.paired_estimate((pair).base, (pair).candidate) estimate on comparable
    ), past as materialized (
        select row_number, history from benchd_private.histories(array(
            select row(row_number, ((pair).base).series, ((pair).candidate).series, ((pair).base).at, ((pair).candidate).at)::benchd_private.span
            from in_rounds where comparable and (estimate).df is null), until) history
    ), estimated as materialized (
        select row_number, pair, differs, left_out, by_ab, case
            when (estimate).df is not null then estimate
            when comparable then benchd_private.unpaired_estimate(pair, history)
            when differs = '{}' and not by_ab and ((pair).base).n_ok > 0 and ((pair).candidate).n_ok > 0 then benchd_private.count_estimate(pair)
            else benchd_private.plain_estimate((pair).base, (pair).candidate) end as estimate
        from in_rounds left join past using (row_number)
    ), report as (
        select count(*) as tested from estimated where by_ab or (estimate).df is not null
    ), critical as materialized (
        -- Each interval gets an equal share of the report's 5%.
        select df, benchd_private.t_critical(df, 0.05 / tested) as t
        from (select distinct (estimate).df from estimated where (estimate).df is not null) degrees, report
    ), bounded as not materialized (
        select estimated.*, t * (estimate).standard_error as half_width from estimated left join critical on critical.df = (estimate).df
    ), judged as materialized (
        select row_number, w.id, w.test like 'check:%' is true as is_check, (((pair).base).n_not_ok + ((pair).candidate).n_not_ok = 0) is true as is_whole,
               case when by_ab then benchd_private.with_ab_verdict(bare, (pair).base, margin, tested) else bare end as bare
        from report, bounded join benchd_private.workloads w on w.id = coalesce(((pair).base).workload_id, ((pair).candidate).workload_id),
             benchd_private.judged(w.metric, w.better, (pair).base, (pair).candidate, differs, left_out, estimate, half_width, coalesce(margin, 2)) bare
        where most is not null
    ), chosen as materialized (
        select row_number from judged where is_check
        union all (
            select row_number from judged where not is_check
            order by array_position('{failed,slower,faster}', (bare).verdict), is_whole, id, row_number limit most)
    ), described as materialized (
        select pair, by_ab, benchd_private.describe(benchd_private.judged(
            subject.metric, subject.better, (pair).base, (pair).candidate, differs, left_out, estimate, half_width, coalesce(margin, 2)), subject) as shown
        from (select case when most is null then pair else benchd_private.pair_in_full(pair) end as pair, by_ab, differs, left_out, estimate, half_width
              from bounded where most is null or row_number in (select * from chosen) offset 0) wanted,
             benchd_private.subject(pair, (estimate).run_ids, free) subject
    ), candidate_runs as materialized (
        select array(select distinct unnest(p.run_id || p.unread_runs) from unnest(sides.candidates) p) as ids
    ), settled as materialized (
        select benchd_private.with_question_warnings(
            case when by_ab then benchd_private.with_ab_verdict(shown, (pair).base, margin, tested) else shown end, pair, ignored, (table candidate_runs)) as shown
        from described, report
    )
    select (bare).* from (
        select case when outrun.row_number is null then bare else benchd_private.with_question_warnings(bare, pair, '{}', (table candidate_runs)) end as bare
        from judged left join (
            -- Only these can have a newer run than the one that they use.
            select row_number, pair from estimated
            where cardinality((pair).base_points) + cardinality((pair).candidate_points) > 2 or ((pair).base).at > ((pair).candidate).at
        ) outrun using (row_number)
        where row_number not in (select * from chosen) offset 0) unshown
    union all (
        select (shown).* from settled
        order by ((shown).conditions - '{test,model_hash,model_size,build_hash}'::text[])::text collate "C",
                 substring((shown).test from '^[^0-9]*') collate "C", length((shown).test), (shown).test collate "C",
                 (shown).metric, (shown).base_only::text collate "C", (shown).candidate_only::text collate "C");
end $$;

create or replace function benchd.delta(base text, candidate text, within text default '', ignore text[] default '{}',
    margin double precision default null, until timestamptz default null)
returns setof benchd.comparison language plpgsql stable set work_mem = '64MB' as $$
begin
    return query select * from benchd_private.report(base, candidate, within, ignore, margin, until, null);
end $$;

comment on function benchd.delta is
    'Compares two selectors, one row per pair of series. within narrows both sides, ignore accepts differences in those keys, margin is the largest change in percent that counts as none (2, or for a run of ab its own), and until leaves out what was measured later.';
