-- +goose Up

-- A daemon that began before an upgrade would go on by the old rules, and cannot
-- know it. Refusing its heartbeat puts the reason in its log, and keeps new work
-- from it. Its receipts are still taken.
alter table benchd_private.daemons add column schema_version integer not null default 10;

-- +goose StatementBegin
create function benchd_private.refuse_older_daemon() returns trigger language plpgsql as $$
begin
    if new.schema_version < (select max(version_id) from benchd_private.migrations) then
        raise object_not_in_prerequisite_state using message =
            'a newer benchd has upgraded the database, so this daemon takes no new work; upgrade it and start it again, and it will go on where it was';
    end if;
    return new;
end $$;
-- +goose StatementEnd

create trigger refuse_older before update of heartbeat_at on benchd_private.daemons
for each row execute function benchd_private.refuse_older_daemon();
