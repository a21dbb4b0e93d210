-- +goose Up

-- A daemon that began before an upgrade would go on by the old rules, and cannot
-- know it. It counts as away at once, so its jobs that have not started go to
-- another. Its receipts are still taken, and it may end the runs that it began.
alter table benchd_private.daemons add column schema_version integer not null default 10;

create view benchd_private.current_daemons as
select * from benchd_private.daemons where schema_version >= (select max(version_id) from benchd_private.migrations);

create or replace view benchd_private.live_daemons as
select * from benchd_private.current_daemons where stopped_at is null and heartbeat_at > now() - interval '15 seconds';

-- The argument is the column that names the daemon.
-- +goose StatementBegin
create function benchd_private.refuse_older_daemon() returns trigger language plpgsql as $$
begin
    if not exists (select from benchd_private.current_daemons where id = to_jsonb(new) ->> tg_argv[0]) then
        raise object_not_in_prerequisite_state using constraint = 'current_daemon', message =
            'a newer benchd has upgraded the database, so this daemon takes no new work; upgrade it and start it again, and it will go on where it was';
    end if;
    return new;
end $$;
-- +goose StatementEnd

-- This puts the reason in its log.
create trigger refuse_older before update of heartbeat_at on benchd_private.daemons
for each row execute function benchd_private.refuse_older_daemon('id');

create trigger refuse_older_claim before update of started_at on benchd_private.jobs
for each row execute function benchd_private.refuse_older_daemon('daemon');

-- Nor may it turn down a job, which it may only be too old to understand.
create trigger refuse_older_rejection before update of state on benchd_private.jobs
for each row when (old.state = 'queued' and new.state in ('refused', 'failed'))
execute function benchd_private.refuse_older_daemon('daemon');

create or replace view benchd.queue as
select j.run, j.sweep,
       case when j.tick is not null then 'tick' when j.request ? 'bisect' then 'bisection' when j.request ? 'alert' then 'confirmation'
            when j.request ? 'ab' then 'ab' else 'submission' end as kind,
       case when j.finished_at is not null then j.state
            when j.cancelling then 'cancelling'
            when live.id is null then 'stalled'
            else j.state end as state,
       d.host, j.devices, j.tick, j.submitted_by, j.submitted_at, j.started_at, j.finished_at,
       case when j.finished_at is null and live.id is null
            then 'waiting for a daemon with this sweep' || case when j.state = 'running' then ', its devices and the home ' || d.home else '' end
                 || case when d.id in (select id from benchd_private.current_daemons) then '' else '; the last one is of an older release, and has to be upgraded' end
            else j.progress end as progress,
       j.error, j.request
from benchd_private.jobs j
join benchd_private.daemons d on d.id = j.daemon
left join benchd_private.live_daemons live on live.id = j.daemon;
