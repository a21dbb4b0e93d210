-- One figure for each metric, to stand beside a report's rows.

-- The rows' intervals hold together, so the mean of their ends bounds the mean of
-- their changes, and spends no error rate. The rules are those of report.Overall.
create or replace function benchd.overall(base text, candidate text, within text default '', ignore text[] default '{}',
    margin double precision default null, until timestamptz default null)
returns setof benchd.comparison language sql stable as $$
    with rows as materialized (
        select d.*, d.base > 0 and d.candidate > 0 and d.verdict not in ('failed', 'confounded', 'unmatched') as has_ratio
        from benchd.delta($1, $2, $3, $4, $5, $6) d where coalesce(d.test, '') not like 'check:%'
    ), means as (
        select metric, better, count(*) as n, count(*) filter (where has_ratio is not true) as lacking,
               bool_or(verdict = 'failed') as failed, bool_and(verdict = 'unreplicated') as unreplicated, bool_and(ci_low_pct is not null) as bounded,
               exp(avg(ln(rows.base)) filter (where has_ratio)) as base, exp(avg(ln(rows.candidate)) filter (where has_ratio)) as candidate,
               100 * (exp(avg(ln(greatest(1 + ci_low_pct / 100, 1e-300)))) - 1) as low, 100 * (exp(avg(ln(greatest(1 + ci_high_pct / 100, 1e-300)))) - 1) as high,
               min(n_base) as n_base, min(n_candidate) as n_candidate, max(margin_pct) as margin_pct
        from rows group by metric, better
    ), shown as (
        select means.*, figures.*, 100 * (figures.c / figures.b - 1) as delta_pct
        from means, lateral (select case when lacking = 0 then means.base end, case when lacking = 0 then means.candidate end,
                                    case when lacking = 0 and bounded then low end, case when lacking = 0 and bounded then high end) as figures (b, c, lo, hi)
    )
    -- The columns that are not named here are null.
    select whole.* from shown, lateral (
        select 'overall' as test, '{"test": "overall"}'::jsonb as conditions, metric, better, b as base, c as candidate, c - b as delta, delta_pct,
               lo as ci_low_pct, hi as ci_high_pct, n_base, n_candidate, margin_pct,
               case when failed then 'failed' when unreplicated then 'unreplicated' else benchd_private.judge(delta_pct, lo, hi, margin_pct, better) end as verdict,
               case when lacking = 0 then '{}' else array[format('there is no overall figure, since %s of the %s rows have no change in percent', lacking, n)] end as warnings,
               '{}'::text[] as differs, '{}'::jsonb as base_only, '{}'::jsonb as candidate_only, 0 as runs_left_out
    ) named, jsonb_populate_record(null::benchd.comparison, to_jsonb(named)) whole
    order by whole.metric collate "C", whole.better
$$;

comment on function benchd.overall(text, text, text, text[], double precision, timestamptz) is
    'The geometric mean of the rows that delta gives for the same arguments, one row per metric. It has no figure if one of them has no change in percent.';
