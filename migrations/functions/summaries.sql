-- A run's results in brief. A summary only saves time: what it lacks is read from the receipts.

-- Summarises the runs that are due, but for those that are being written to.
--
-- A series is plain in a run if it has one workload there, and every receipt is ok, positive, dated and not retracted.
create function benchd_private.summarise() returns void
language plpgsql set jit = off set work_mem = '64MB' as $$
declare
    run_ids integer[];
begin
    -- Under a stricter level, the second statement would not see all that came before the first one's locks.
    if current_setting('transaction_isolation') <> 'read committed' then
        return;
    end if;
    run_ids := array(select run_id from benchd_private.summaries where due for update skip locked);
    execute $query$
        with grouped as (
            select r.run_id, r.workload_id, r.context_id, max(r.measured_at) as at, count(*)::integer as n_ok,
                   percentile_cont(0.5) within group (order by r.value) as median, bool_or(r.warnings is not null) as warned,
                   bool_and(r.status = 'ok' and r.value > 0 and r.measured_at is not null and x.receipt_id is null) as plain
            from benchd_private.receipts r left join benchd_private.standing_retractions x on x.receipt_id = r.id
            where r.run_id in (select unnest($1)) group by 1, 2, 3
        ), sorted as (
            select g.run_id, g.workload_id, g.context_id, g.at, g.n_ok, g.median, g.warned,
                   run.kind <> 'ab' and bool_and(g.plain) over in_run and min(w.id) over in_run = max(w.id) over in_run as plain
            from grouped g join benchd_private.workloads w on w.id = g.workload_id join benchd_private.runs run on run.id = g.run_id
            window in_run as (partition by g.run_id, w.series)
        )
        update benchd_private.summaries set (due, newest, workload_ids, context_ids, times, n_oks, medians, warned_ids, other_ids)
            = (false, made.newest, made.workload_ids, made.context_ids, made.times, made.n_oks, made.medians, made.warned_ids, made.other_ids)
        from unnest($1) as wanted (run_id) left join (
            select run_id, max(at) as newest, array_agg(workload_id) filter (where plain) as workload_ids,
                   array_agg(context_id) filter (where plain) as context_ids, array_agg(at) filter (where plain) as times,
                   array_agg(n_ok) filter (where plain) as n_oks, array_agg(median) filter (where plain) as medians,
                   array_agg(workload_id) filter (where plain and warned) as warned_ids, array_agg(workload_id) filter (where not plain) as other_ids
            from sorted group by run_id
        ) made using (run_id)
        where summaries.run_id = wanted.run_id
    $query$ using run_ids;
end $$;

-- Whether to read all summaries, in place of the receipts that match. A summary costs about a fiftieth as much for each receipt.
create function benchd_private.is_worth_summaries(predicate text) returns boolean
language plpgsql stable as $$
declare
    stored constant bigint := (select reltuples from pg_class where oid = 'benchd_private.receipts'::regclass);
    worth boolean := false;
begin
    if stored >= 50000 then
        execute format('select exists (select from benchd_private.receipts r where %s offset %s)', predicate, stored / 50) into worth;
    end if;
    return worth;
end $$;

-- The two halves of what was measured until a time: a table named r of the summaries' results, which
-- a predicate with no test of single receipts can filter, and a test for the receipts r that they leave out.
create function benchd_private.summarised(until timestamptz, out results text, out rest text)
language plpgsql stable as $$
declare
    whole constant integer[] := array(select run_id from benchd_private.summaries where due or newest > until);
begin
    results := format($table$(
        select run_id, warned_ids, unnest(workload_ids) as workload_id, unnest(context_ids) as context_id, unnest(times) as at,
               unnest(n_oks) as n_ok, unnest(medians) as median
        from benchd_private.summaries where (newest > %L) is not true) r$table$, until);
    rest := format($test$r.run_id = any(%L::integer[]) and (r.run_id = any(%L::integer[])
        or (r.run_id, r.workload_id) in (select run_id, unnest(other_ids) from benchd_private.summaries where other_ids is not null))$test$,
        whole || array(select run_id from benchd_private.summaries where other_ids is not null), whole);
end $$;
