-- What a reader should know before trusting a row.
--
-- A report may have 50,000 rows. So what runs for each of them asks in plain
-- expressions whether a query is needed, since starting one costs 20 times more.

create function benchd_private.side_warnings(p benchd_private.point, side text) returns text[]
language sql stable as $$
    select case when p.series is null then array[format('the %s has no receipt of this test and metric', side)]
                when p.n_not_ok > 0 then
                    array[format('%s of the %s''s %s launches did not count (%s)', p.n_not_ok, side, p.n_launches, p.reason)]
                else '{}' end
$$;

create function benchd_private.pair_warnings(base benchd_private.point, candidate benchd_private.point, method text)
returns text[] language plpgsql stable as $$
declare
    warnings text[] := benchd_private.side_warnings(base, 'base') || benchd_private.side_warnings(candidate, 'candidate');
begin
    if base.n_ok > 0 and candidate.n_ok > 0 and not (base.positive and candidate.positive) then
        warnings := warnings || text 'a value is zero or negative, so the change has no interval';
    end if;
    if method in ('run-to-run noise', 'series history') then
        warnings := warnings || text 'the sides were not interleaved, so anything unrecorded that changed between them counts as the treatment';
    end if;
    if base.warned or candidate.warned then
        warnings := warnings || array(
            select distinct warning from benchd_private.receipts r, unnest(r.warnings) warning
            where r.id = any(base.ids || candidate.ids) order by warning);
    end if;
    return warnings;
end $$;

create function benchd_private.build_warnings(shown benchd.comparison) returns text[] language plpgsql stable as $$
declare
    warnings text[] := '{}';
begin
    if shown.conditions ? 'build_hash' and shown.base_only ? 'build' then
        warnings := warnings || text 'both builds are the same bytes, in the program and its libraries';
    end if;
    if strpos((shown.base_only || shown.candidate_only)::text, '"default.') > 0 then
        warnings := warnings || array(
            select format('%s differs between the builds: %s against %s', key,
                          coalesce(shown.base_only ->> key, 'none'), coalesce(shown.candidate_only ->> key, 'none'))
            from jsonb_object_keys(shown.base_only || shown.candidate_only) key where key like 'default.%' order by key);
    end if;
    return warnings;
end $$;

-- The warnings that come of how the question was put, which a stored verdict cannot hold.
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
    -- The runs nearest the change are used, and a side may have moved since.
    if shown.method in ('run-to-run noise', 'series history') and candidate.run_id <> (pair.candidate).run_id
        and candidate.context_id = (pair.candidate).context_id and candidate.run_kind <> 'ab'
        and 100 * abs(candidate.value - shown.candidate) > abs(shown.base) * 2 * (shown.margin_pct + shown.ci_high_pct - shown.ci_low_pct)
    then
        shown.warnings := shown.warnings || format('the candidate''s newest run is %s%% from the runs nearest the change, which this row uses',
            to_char(100 * (candidate.value / shown.candidate - 1), 'FMS999999999990.0'));
    end if;
    if base.run_id <> candidate.run_id and base.at > candidate.at and base.run_id = any(candidate_runs) then
        shown.warnings := shown.warnings || text 'a newer run of both sides has this test for the base only, so the row is from an older one';
    end if;
    return shown;
end $$;
