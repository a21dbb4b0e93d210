-- +goose Up

-- The database's own clock tells which runs were dated by one that is ahead.
alter table benchd_private.runs add column stored_at timestamptz not null default now(),
    add column misdated boolean generated always as (started_at - stored_at > interval '1 day') stored;
create index on benchd_private.runs (id) where misdated;

-- What changed around a step, by which later series are told to share its alert or not.
alter table benchd_private.alert_series add column causes bigint[] not null default '{}';

-- The account, or the token, that asked for a job to stop.
alter table benchd_private.jobs add column cancelled_by text;
