-- From a pair and its estimate to a row. The rules are those of ab, and a test keeps them so.

-- The rule of receipts.Judge.
create function benchd_private.judge(delta_pct double precision, low_pct double precision, high_pct double precision,
    margin_pct double precision, better text) returns text
language sql immutable as $$
    select case when low_pct is null or high_pct is null then 'inconclusive'
                when low_pct >= -margin_pct and high_pct <= margin_pct then 'same'
                when low_pct <= 0 and high_pct >= 0 or abs(delta_pct) <= margin_pct then 'inconclusive'
                when (delta_pct > 0) = (better = 'higher') then 'faster'
                else 'slower' end
$$;

-- The candidate gave nothing, crashed though the base never did, or failed more often than twice the base's rate explains.
create function benchd_private.has_failed(base benchd_private.point, candidate benchd_private.point) returns boolean
language sql immutable as $$
    select candidate.n_ok = 0 or candidate.n_crashed > 0 and base.n_crashed = 0
        or (candidate.n_not_ok - 2 - least(1, base.n_not_ok))::bigint * base.n_launches >= 2::bigint * base.n_not_ok * candidate.n_launches
$$;

-- Replaces a row's figures by those that ab stored, turned around if the
-- sides are. The verdict is drawn again only for another margin.
create function benchd_private.with_ab_verdict(shown benchd.comparison, base benchd_private.point, margin double precision, report_rows bigint)
returns benchd.comparison language plpgsql stable as $$
declare
    kept benchd_private.verdicts;
    stored benchd.comparison;
    failed constant boolean := shown.verdict = 'failed';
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
    if stored.verdict not in ('same', 'faster', 'slower', 'inconclusive') then
        null;
    elsif failed then
        -- The launches' failures say so, whatever an earlier rule made of them.
        shown.verdict := 'failed';
    elsif stored.ci_low_pct is null then
        shown.verdict := case when base.ab_candidate = (stored.better <> shown.better) then stored.verdict
                              when stored.verdict = 'faster' then 'slower' when stored.verdict = 'slower' then 'faster' else stored.verdict end;
    elsif base.ab_candidate or shown.margin_pct <> stored.margin_pct or shown.better <> stored.better then
        shown.verdict := benchd_private.judge(shown.delta_pct, shown.ci_low_pct, shown.ci_high_pct, shown.margin_pct, shown.better);
    end if;
    if shown.better <> stored.better then
        shown.warnings := array_remove(shown.warnings, benchd_private.guess_warning(shown.metric));
    end if;
    if report_rows > kept.report_rows then
        shown.warnings := shown.warnings || 'ab''s error rate covers its own report, which had fewer rows than this one'::text;
    end if;
    return shown;
end $$;

-- The label that is all that names a series of a table kept by hand, as a condition.
create function benchd_private.label_of(p benchd_private.point, lane text) returns jsonb language sql stable as $$
    select coalesce((select jsonb_build_object('label', label) from benchd_private.receipts where id = p.ids[1] and label = lane), '{}')
$$;

-- The part of a row that says what is compared. The planner inlines it.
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
        select bw.conditions as bw, case when is_labelled then bc.conditions || benchd_private.label_of(pair.base, bw.lane) else bc.conditions end as bc,
               case when is_labelled then cc.conditions || benchd_private.label_of(pair.candidate, cw.lane) else cc.conditions end as cc,
               case when (pair.candidate).blind and bw.test is not null then jsonb_build_object('test', bw.test) || cw.conditions
                    else cw.conditions end as cw,
               coalesce(bw.metric, cw.metric) as metric, coalesce(bw.better, cw.better) as better,
               -- Looking at every key would take a tenth of a large report's time.
               case when bw.id = cw.id then array(select jsonb_object_keys(bc.conditions || cc.conditions))
                    when bc.id = cc.id and bw.conditions - free = cw.conditions - free then free
                    else array(select jsonb_object_keys(bw.conditions || cw.conditions || (bc.conditions || cc.conditions))) end
                   || case when is_labelled and bw.lane <> cw.lane then '{label}'::text[] end as may_differ
        from (select) as one_row
        left join benchd_private.workloads bw on bw.id = (pair.base).workload_id
        left join benchd_private.contexts bc on bc.id = (pair.base).context_id
        left join benchd_private.workloads cw on cw.id = (pair.candidate).workload_id
        left join benchd_private.contexts cc on cc.id = (pair.candidate).context_id,
        lateral (select 'label' <> all(free) and concat(bw.lane, cw.lane) <> '' and 'import' in ((pair.base).run_kind, (pair.candidate).run_kind)) as flags (is_labelled)
        offset 0
    ) sides, lateral (
        select array_agg(key) as keys, jsonb_object_agg(key, b) as base_only, jsonb_object_agg(key, c) as candidate_only
        from (select unnest(may_differ)) as all_keys (key),
             lateral (select coalesce(bw ->> key, bc ->> key) collate "C", coalesce(cw ->> key, cc ->> key)) as sides (b, c)
        where b is distinct from c
    ) apart
$$;

-- A row's figures and verdict.
create function benchd_private.judged(metric text, better text, base benchd_private.point, candidate benchd_private.point, differs text[],
    left_out boolean, estimate benchd_private.estimate, half_width double precision, margin double precision)
returns benchd.comparison language plpgsql stable as $$
declare
    shown benchd.comparison;
    has_ratio constant boolean := base.positive and candidate.positive;
begin
    shown.metric := metric;
    shown.better := better;
    shown.base := estimate.base;
    shown.candidate := estimate.candidate;
    shown.n_base := estimate.n_base;
    shown.n_candidate := estimate.n_candidate;
    shown.method := estimate.method;
    shown.margin_pct := margin;
    shown.differs := differs;
    shown.delta := shown.candidate - shown.base;
    shown.delta_pct := 100 * shown.delta / nullif(abs(shown.base), 0);
    if half_width is not null and has_ratio then
        -- The interval lies around the mean, and reaches at least to the medians' ratio.
        -- With one degree of freedom and many rows, exp() could overflow.
        shown.ci_low_pct := least(shown.delta_pct, 100 * (exp(estimate.mean - least(half_width, 100)) - 1));
        shown.ci_high_pct := greatest(shown.delta_pct, 100 * (exp(estimate.mean + least(half_width, 100)) - 1));
    end if;
    shown.warnings := benchd_private.pair_warnings(base, candidate, shown.method);
    if benchd_private.guess_warning(shown.metric) = any(shown.warnings) then
        if benchd_private.is_cost(shown.metric) then
            shown.better := 'lower';
            shown.warnings := array_remove(shown.warnings, benchd_private.guess_warning(shown.metric));
        end if;
    end if;
    shown.verdict := case
        when left_out then 'failed'
        when coalesce(base.n_ok, 0) = 0 or candidate.series is null then 'unmatched'
        when benchd_private.has_failed(base, candidate) then 'failed'
        when base.value > 0 and candidate.value <= 0 and shown.better = 'higher' then 'failed'
        when differs <> '{}' then 'confounded'
        when half_width is null then 'unreplicated'
        when has_ratio then benchd_private.judge(shown.delta_pct, shown.ci_low_pct, shown.ci_high_pct, margin, shown.better)
        else benchd_private.judge(shown.delta, least(shown.delta, estimate.mean - half_width), greatest(shown.delta, estimate.mean + half_width),
                                  margin / 100 * abs(shown.base), shown.better) end;

    shown.peak_mem_delta_gb := candidate.peak_mem_gb - base.peak_mem_gb;
    return shown;
end $$;

create function benchd_private.describe(shown benchd.comparison, subject record) returns benchd.comparison
language plpgsql stable as $$
begin
    shown.conditions := subject.conditions;
    shown.base_only := subject.base_only;
    shown.candidate_only := subject.candidate_only;
    shown.base_run := subject.base_run;
    shown.candidate_run := subject.candidate_run;
    shown.runs_left_out := subject.runs_left_out;
    shown.test := subject.conditions ->> 'test';
    shown.model := subject.conditions ->> 'model';
    shown.quant := subject.conditions ->> 'quant';
    shown.runner := subject.conditions ->> 'runner';
    shown.weights := subject.conditions ->> 'weights';
    shown.flash_attn := subject.conditions ->> 'flash_attn';
    shown.n_batch := subject.conditions ->> 'n_batch';
    shown.n_ubatch := subject.conditions ->> 'n_ubatch';
    shown.n_threads := subject.conditions ->> 'n_threads';
    shown.n_gpu_layers := subject.conditions ->> 'n_gpu_layers';
    shown.type_k := subject.conditions ->> 'type_k';
    shown.type_v := subject.conditions ->> 'type_v';
    shown.host := subject.conditions ->> 'host';
    shown.cpu := subject.conditions ->> 'cpu';
    shown.gpu := subject.conditions ->> 'gpu';
    shown.gpu_uuid := subject.conditions ->> 'gpu_uuid';
    shown.build := subject.conditions ->> 'build';
    shown.commit := subject.conditions ->> 'commit';
    shown.driver := subject.conditions ->> 'driver';
    shown.backends := subject.conditions ->> 'backends';
    shown.model_size := benchd_private.bytes(subject.conditions ->> 'model_size');
    shown.n_prompt := benchd_private.tokens(shown.test, 'pp');
    shown.n_gen := benchd_private.tokens(shown.test, 'tg');
    shown.n_depth := benchd_private.tokens(shown.test, '@d');
    shown.warnings := shown.warnings || benchd_private.build_warnings(shown);
    return shown;
end $$;
