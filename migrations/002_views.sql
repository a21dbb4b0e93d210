-- +goose Up

comment on schema benchd is 'benchd''s SQL interface: views and functions that stay compatible.';
comment on schema benchd_private is 'benchd''s storage. It may change in any release; use the schema benchd.';

create view benchd_private.standing_retractions as
select receipt_id, reason from benchd_private.retractions where undone_at is null;

create view benchd.receipts as
select r.id, run.name as run, run.kind as run_kind, run.sweep, r.round, r.measured_at, r.label, r.status, r.reason,
       w.metric, w.better, r.value, r.samples, r.peak_mem_gb, r.mfu_percent, r.note,
       coalesce(r.warnings, '{}') as warnings,
       retraction.reason as retracted,
       case when run.kind <> 'ab' then w.series end as series, nullif(w.lane, '') as lane,
       w.runner, w.test, w.model, w.quant,
       w.conditions ->> 'weights' as weights,
       w.conditions ->> 'flash_attn' as flash_attn,
       w.conditions ->> 'n_batch' as n_batch,
       w.conditions ->> 'n_ubatch' as n_ubatch,
       w.conditions ->> 'n_threads' as n_threads,
       w.conditions ->> 'n_gpu_layers' as n_gpu_layers,
       w.conditions ->> 'type_k' as type_k,
       w.conditions ->> 'type_v' as type_v,
       w.host,
       w.conditions ->> 'cpu' as cpu,
       w.gpu,
       w.conditions ->> 'gpu_uuid' as gpu_uuid,
       c.conditions ->> 'build' as build,
       c.conditions ->> 'commit' as commit,
       c.conditions ->> 'driver' as driver,
       w.conditions || c.conditions as conditions,
       benchd_private.observations(f.fixed || coalesce(command.origin, '{}'), f.names, r.figures) as observations, command.argv as command, command.env
from benchd_private.receipts r
-- Left joins, because the planner drops those whose columns a query does not use.
left join benchd_private.runs run on run.id = r.run_id
left join benchd_private.workloads w on w.id = r.workload_id
left join benchd_private.contexts c on c.id = r.context_id
left join benchd_private.commands command on command.id = r.command_id
left join benchd_private.forms f on f.id = r.form_id
left join benchd_private.retractions retraction on retraction.receipt_id = r.id and retraction.undone_at is null;

create view benchd.outputs as
select r.id, o.stdout, o.stderr, o.telemetry::jsonb
from benchd_private.receipts r
join benchd_private.outputs o on o.key = r.output_key;

create view benchd.runs as
select run.name as run, run.kind as run_kind, run.sweep, run.host, run.started_at, run.finished_at,
       case when run.interrupted then 'interrupted'
            when run.finished_at is not null then 'finished'
            else 'unfinished' end as state,
       run.rounds,
       (select count(*) from benchd_private.receipts r where r.run_id = run.id) as n_receipts,
       (select count(*) from benchd_private.receipts r where r.run_id = run.id and r.status = 'ok') as n_ok,
       run.note, run.file, run.source, run.command
from benchd_private.runs run;

create view benchd.points as
select w.series, nullif(w.lane, '') as lane, w.runner, w.test, w.model, w.quant, w.conditions ->> 'flash_attn' as flash_attn, w.host, w.gpu,
       c.conditions ->> 'build' as build, c.conditions ->> 'commit' as commit, c.conditions ->> 'driver' as driver, w.metric, w.better,
       percentile_cont(0.5) within group (order by r.value) as value,
       100 * stddev_samp(r.value) / nullif(abs(avg(r.value)), 0) as spread_pct,
       count(*) as n_ok, max(r.peak_mem_gb) as peak_mem_gb, min(r.measured_at) as measured_at, run.name as run, run.sweep, min(r.label) as label,
       w.conditions || c.conditions as conditions
from benchd_private.receipts r
join benchd_private.runs run on run.id = r.run_id
join benchd_private.workloads w on w.id = r.workload_id
join benchd_private.contexts c on c.id = r.context_id
where r.status = 'ok' and run.kind <> 'ab' and not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id)
group by w.id, run.id, c.id;

create view benchd.latest as
select w.series, nullif(w.lane, '') as lane, w.runner, w.test, w.model, w.quant, w.conditions ->> 'flash_attn' as flash_attn, w.host, w.gpu,
       c.conditions ->> 'build' as build, c.conditions ->> 'commit' as commit, c.conditions ->> 'driver' as driver, w.metric, w.better,
       summary.value, summary.n_ok, summary.peak_mem_gb, newest.measured_at, newest.run, newest.sweep, newest.label,
       w.conditions || c.conditions as conditions
from benchd_private.workloads w
-- No "distinct on", so that a test of model or host narrows the workloads first.
join lateral (
    select own.* from benchd_private.workloads alike, lateral (
        select r.workload_id, r.run_id, r.context_id, r.measured_at, r.label, run.name as run, run.sweep
        from benchd_private.receipts r
        join benchd_private.runs run on run.id = r.run_id
        where r.workload_id = alike.id and r.status = 'ok' and run.kind <> 'ab'
          and not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id)
        order by r.measured_at desc nulls last
        limit 1
    ) own
    where alike.series = w.series
    order by own.measured_at desc nulls last, own.workload_id desc
    limit 1
) newest on newest.workload_id = w.id
join benchd_private.contexts c on c.id = newest.context_id
cross join lateral (
    select percentile_cont(0.5) within group (order by r.value) as value, count(*) as n_ok, max(r.peak_mem_gb) as peak_mem_gb
    from benchd_private.receipts r
    where r.workload_id = w.id and r.run_id = newest.run_id and r.context_id = newest.context_id and r.status = 'ok'
      and not exists (select from benchd_private.standing_retractions x where x.receipt_id = r.id)
) summary;

create view benchd.retractions as
select receipt_id as id, reason as retracted, retracted_by, retracted_at, undone_at
from benchd_private.retractions;

create trigger immutable instead of update or delete on benchd.receipts
for each row execute function benchd_private.refuse_change();

comment on view benchd.receipts is 'One row per launch and test, failures included. For statistics, add: status = ''ok'' and retracted is null.';
comment on view benchd.outputs is 'What the launch behind each receipt printed and what its GPUs did, for as long as the retention keeps it.';
comment on view benchd.runs is 'One row per execution of a sweep or of ab.';
comment on view benchd.points is 'One row per series and run, from its ok receipts that are not retracted. A run that changed builds has a row for each.';
comment on view benchd.latest is 'Each series'' newest run that has an ok receipt.';
comment on view benchd.retractions is 'Every retraction, including those that were undone.';

-- A column means the same in every view, unless a comment below says otherwise.
-- +goose StatementBegin
do $$
declare
    described record;
begin
    for described in
        select c.table_name, c.column_name, meanings.meaning
        from information_schema.columns c
        join (values
            ('id', 'The receipt''s ID.'),
            ('run', 'The run''s ID.'),
            ('run_kind', 'run, ab or import.'),
            ('sweep', 'The sweep''s name.'),
            ('round', 'The round of the run, from 1.'),
            ('rounds', 'The rounds that were planned, or for ab allowed.'),
            ('measured_at', 'When the launch began.'),
            ('label', 'A name for the cell; by default its swept values.'),
            ('status', 'ok, failed, timeout, skipped, or invalid (it ran, but not as asked).'),
            ('reason', 'Why the status is not ok.'),
            ('metric', 'What value measures, such as tok_per_sec.'),
            ('better', 'Which way the metric improves: higher or lower.'),
            ('value', 'The measurement.'),
            ('spread_pct', 'The standard deviation between the launches, in percent of their mean. It is no error bar for comparing runs.'),
            ('samples', 'The repetitions inside the launch. They are not replicates.'),
            ('peak_mem_gb', 'The launch''s peak memory on its GPUs, or resident on the CPU, in 2^30 bytes.'),
            ('mfu_percent', 'The share of the device''s peak FLOPS that was used.'),
            ('note', 'The user''s remark.'),
            ('warnings', 'What may have disturbed the measurement.'),
            ('retracted', 'Why the receipt was taken out of the statistics; null if it was not.'),
            ('retracted_by', 'The account that retracted it.'),
            ('retracted_at', 'When it was retracted.'),
            ('undone_at', 'When the retraction was undone; null while it stands.'),
            ('series', 'Equal for one workload on one machine through time; null in a run of ab.'),
            ('lane', 'Keeps apart series that have the same workload and machine, such as builds that one sweep runs side by side.'),
            ('runner', 'What ran it, such as llama-bench, cuda or command.'),
            ('test', 'The test, such as pp512 or tg64@d4096.'),
            ('model', 'The model file''s name without quant, shard suffix or extension.'),
            ('quant', 'The quantization, such as Q4_K_M.'),
            ('weights', 'synthetic for a model with random weights.'),
            ('flash_attn', 'Flash attention: on, off or auto.'),
            ('n_batch', 'The logical batch size, as text.'),
            ('n_ubatch', 'The physical batch size, as text.'),
            ('n_threads', 'CPU threads, as text.'),
            ('n_gpu_layers', 'Layers asked for on the GPU, as text.'),
            ('type_k', 'The type of the K cache.'),
            ('type_v', 'The type of the V cache.'),
            ('host', 'The host''s name.'),
            ('cpu', 'The processor''s name.'),
            ('gpu', 'The GPU''s name; several are joined by +.'),
            ('gpu_uuid', 'The GPU''s UUID; several are joined by +.'),
            ('build', 'The build''s name in the sweep, else its commit.'),
            ('commit', 'The commit that the build was made from.'),
            ('driver', 'The NVIDIA driver''s version.'),
            ('conditions', 'Every condition, with text values.'),
            ('observations', 'What was seen during the launch, such as CPU time and steal. They play no part in pairing.'),
            ('command', 'The command line, as a list of arguments.'),
            ('env', 'The variables that benchd set for the command, as NAME=value.'),
            ('stdout', 'The standard output; of a long one, the start and the end.'),
            ('stderr', 'The standard error; of a long one, the start and the end.'),
            ('telemetry', 'A list of readings: seconds, gpu, temperature_c, clock_mhz, power_w and memory_gb.'),
            ('started_at', 'When the run began.'),
            ('finished_at', 'When the run ended.'),
            ('state', 'finished, interrupted, or unfinished (still going, or benchd was killed).'),
            ('n_receipts', 'How many receipts the run has.'),
            ('n_ok', 'How many of the receipts are ok.'),
            ('file', 'The sweep file''s path on the host.'),
            ('source', 'The sweep file''s text when the run began.')
        ) as meanings (name, meaning) on meanings.name = c.column_name
        where c.table_schema = 'benchd'
    loop
        execute format('comment on column benchd.%I.%I is %L', described.table_name, described.column_name, described.meaning);
    end loop;
end $$;
-- +goose StatementEnd

comment on column benchd.points.value is 'The median over the run''s ok receipts.';
comment on column benchd.points.measured_at is 'When the first of the launches began.';
comment on column benchd.latest.value is 'The median over the run''s ok receipts.';
comment on column benchd.runs.command is 'The benchd command that repeats the run, as a list of arguments.';
