-- The tests that the candidate was due to give, and did not.

-- A pair, and the keys that confound it.
create type benchd_private.match as (pair benchd_private.pair, differs text[], left_out boolean);

-- What was launched to get a point: its workload, less what tells the results of one launch apart.
create function benchd_private.launch_of(p benchd_private.point, free text[]) returns jsonb
language plpgsql stable as $$
begin
    return (select significant - free - case when p.run_kind = 'import' then '{test}' else benchd_private.printed_of(p) end
            from benchd_private.workloads where id = p.workload_id);
end $$;

-- Pairs each of the base's series that the candidate left out with nothing, in place of an older run or another workload.
--
-- A test was due if the same launch gave the base another result that the candidate has too.
-- An import does not say what was asked for, so there only another build or environment can leave a test out.
create function benchd_private.with_omissions(matches benchd_private.match[], free text[])
returns setof benchd_private.match language sql stable as $$
    with listed as materialized (
        select m as match, (m.pair).base, (m.pair).candidate, (m.pair).base_points[1] as newest, (m.pair).candidate_points[1] as answer,
               (((m.pair).base).workload_key = ((m.pair).candidate).workload_key or m.differs = '{}' and ((m.pair).candidate).series is not null)
                   is true as is_alike
        from unnest(matches) m
    ), unanswered as materialized (
        select (array_agg(match))[1] as match, (array_agg(newest))[1] as newest, bool_or(is_alike) as had_partner
        from listed where (newest).n_ok > 0 and (newest).series not in (
            select (newest).series from listed
            where (newest).n_ok > 0 and is_alike and ((answer).run_id = (newest).run_id or (answer).at >= (newest).at))
        group by (newest).series
    ), witnesses as materialized (
        select distinct benchd_private.launch_of(base, free) as launch, (base).run_id, (base).run_id = (candidate).run_id as in_one_run
        from listed
        where is_alike and (candidate).n_ok > 0 and ((base).run_kind <> 'import' or (base).context_id <> (candidate).context_id)
          and ((base).run_id = (candidate).run_id and (base).run_id in (select (newest).run_id from unanswered)
               or exists (select from unanswered where not had_partner))
    ), uneven as materialized (
        -- The base has these in one run, and the candidate's newest results for them are in several.
        select match, newest, answer, benchd_private.launch_of(answer, free) as launch from listed
        where is_alike and (answer).run_kind = 'run' and (newest).n_ok > 0 and (answer).n_ok > 0 and (newest).run_id = any(array(
            select (newest).run_id from listed where is_alike group by 1 having min((answer).run_id) < max((answer).run_id)))
    ), due as (
        select match, newest from unanswered u join witnesses w on w.launch = benchd_private.launch_of(newest, free)
        where case when had_partner then in_one_run and w.run_id = (newest).run_id
                   else w.run_id in (select run_id from unnest(((match).pair).base_points)) end
        union all
        -- The candidate gave these at first, but its newest launch did not.
        select own.match, own.newest from uneven own join uneven later on later.launch = own.launch and (later.newest).run_id = (own.newest).run_id
        where (later.answer).at > (own.answer).at and (later.answer).run_id <> (own.answer).run_id
          and not exists (select from benchd_private.receipts r where r.run_id = (later.answer).run_id and r.workload_id = (own.answer).workload_id)
    ), omitted as materialized (
        select distinct on ((newest).series) newest, ((match).pair).base_points from due
        -- A series that only the candidate has may be this one, under conditions that changed.
        where (newest).series not in (
              select (base).series from listed where (base).series is not null
                 and (candidate).series not in (select (candidate).series from listed where is_alike) and (candidate).series is not null)
    )
    select (match).* from listed where (newest).series is null or (newest).series not in (select (newest).series from omitted)
    union all
    select row(newest, null, false, base_points, null)::benchd_private.pair, '{}', true from omitted
$$;
