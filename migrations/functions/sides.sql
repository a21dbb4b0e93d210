-- Which points each side of a comparison has, reading no more runs than it must.

-- The outlines of two sides that share no receipt, from one pass. Most rows need
-- only the newest run, and listing the others costs a tenth of reading them.
-- results and rest are those of summarised(), or null and true.
create function benchd_private.outlines(of_base text, of_candidate text, until timestamptz, results text, rest text,
    out bases benchd_private.outline[], out candidates benchd_private.outline[])
language plpgsql stable set enable_sort = off as $$
declare
    of_either constant text := format('(%s) or (%s)', of_base, of_candidate);
begin
    execute format($query$
        select array_agg(outline) filter (where is_base), array_agg(outline) filter (where not is_base) from (
            select is_base, row(series, array_agg(run_id), (array_agg(at))[2])::benchd_private.outline as outline from (
                select is_base, w.series, run_id, at from (
                    select (%1$s) is true as is_base, r.workload_id, r.run_id, max(coalesce(r.measured_at, 'infinity')) as at
                    from benchd_private.receipts r where %2$s and %3$s group by 1, 2, 3
                    %4$s
                ) in_runs join benchd_private.workloads w on w.id = workload_id
                order by at desc, run_id desc
            ) newest_first group by is_base, series
        ) outlines
    $query$, of_base, benchd_private.counting(of_either, until), rest,
        'union all select (' || of_base || ') is true, workload_id, run_id, max(at) from ' || results || ' where ' || of_either || ' group by 1, 2, 3')
    into bases, candidates;
end $$;

create function benchd_private.newest_runs(outlines benchd_private.outline[]) returns integer[] language sql immutable as $$
    select array(select distinct run_ids[1] from unnest(outlines))
$$;

create function benchd_private.newest_points(predicate text, until timestamptz, free text[], outlines benchd_private.outline[], results text, rest text)
returns benchd_private.point[] language sql stable as $$
    select benchd_private.points(format('%s and %s', benchd_private.counting(newest, until), rest), free, outlines, results || ' where ' || newest)
    from format('(%s) and r.run_id = any(%L::integer[])', predicate, benchd_private.newest_runs(outlines)) newest
$$;

-- Reads the earlier runs of those series among the points that have one of the workload keys.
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

-- The workload keys whose rows may rest on an earlier run. The others have one
-- point for each series of both sides, all in one newest run and one context.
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

-- A blind failure is a failure of each series that its conditions lead to, so it
-- is copied into those: its own side's if there is one, else the other side's like.
create function benchd_private.attributed(own benchd_private.point[], other benchd_private.point[], free text[])
returns benchd_private.point[] language plpgsql stable as $$
declare
    points benchd_private.point[] := array(select p from unnest(own) p where not p.blind);
    failure benchd_private.point;
    known record;
    copy benchd_private.point;
    -- Those that came in a run in which the series also has a point.
    beside benchd_private.point[] := '{}';
begin
    for failure in select * from unnest(own) p where p.blind loop
        for known in
            select distinct on (p.workload_key) p.workload_key, p.series, p.workload_id, side.is_own
            from (values (own, true), (other, false)) as side (points, is_own), unnest(side.points) p,
                 benchd_private.workloads w, benchd_private.workloads blind,
                 benchd_private.printed_of(p) printed,
                 -- A command that is given no GPU may find one.
                 lateral (select blind.lane, case when 'gpu' = any(printed) then blind.significant - 'gpu_count' else blind.significant end)
                     as failed (lane, significant)
            where not p.blind and w.id = p.workload_id and blind.id = failure.workload_id
              and w.significant - free @> failed.significant - free and w.significant - free - printed <@ failed.significant
              and (not side.is_own or w.lane = failed.lane and w.significant @> failed.significant and w.significant - printed <@ failed.significant)
            order by p.workload_key, side.is_own desc
        loop
            copy := failure;
            copy.workload_key := known.workload_key;
            if known.is_own then
                copy.series := known.series;
                copy.workload_id := known.workload_id;
            end if;
            if known.is_own and exists (select from unnest(own) p where p.series = known.series and p.run_id = failure.run_id) then
                beside := beside || copy;
            else
                points := points || copy;
            end if;
        end loop;
        if not found then
            points := points || failure;
        end if;
    end loop;
    return array(
        select case when failures is null then p else benchd_private.with_failures(p, failures) end
        from unnest(points) p left join (select series, run_id, array_agg(b) as failures from unnest(beside) b group by 1, 2) f using (series, run_id));
end $$;

-- Each side's points. Receipts that both selectors match go to the narrower
-- one, so that quant=Q8_0 against quant=* compares all the others with Q8_0.
-- in_brief allows points from summaries, for a caller that needs few of them in full.
create function benchd_private.sides(base benchd_private.term[], candidate benchd_private.term[], free text[], until timestamptz, in_brief boolean,
    out bases benchd_private.point[], out candidates benchd_private.point[], out in_base text, out in_candidate text)
language plpgsql stable as $$
declare
    of_base text := benchd_private.predicate(base, resolve => true);
    of_candidate text := benchd_private.predicate(candidate, resolve => true);
    overlap constant boolean := benchd_private.matches_any(base || candidate, resolve => true);
    candidate_has_more boolean;
    outlines record;
    results text;
    rest text := 'true';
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
    if not exists (select from unnest(base || candidate) t, benchd_private.location(t.key) l where l.source = 'receipts')
        and benchd_private.is_worth_summaries(of_candidate)
    then
        select * into results, rest from benchd_private.summarised(until);
    end if;
    outlines := benchd_private.outlines(of_base, of_candidate, until, results, rest);
    -- Sides in one run are paired by their rounds, which no summary has.
    if not in_brief or benchd_private.newest_runs(outlines.bases) && benchd_private.newest_runs(outlines.candidates) then
        results := null;
        rest := 'true';
    end if;
    bases := benchd_private.newest_points(of_base, until, free, outlines.bases, results, rest);
    candidates := benchd_private.newest_points(of_candidate, until, free, outlines.candidates, results, rest);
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
