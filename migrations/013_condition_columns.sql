-- +goose Up

-- The tokens after pp, tg or @d in the name of a test, as llama-bench's columns have them.
-- +goose StatementBegin
create function benchd_private.tokens(test text, prefix text) returns integer language sql immutable as $$
    select case when test ~ '^(pp\d{1,9}|tg\d{1,9}|pp\d{1,9}\+tg\d{1,9})(@d\d{1,9})?$' then coalesce(substring(test from prefix || '(\d+)')::integer, 0) end
$$;
-- +goose StatementEnd

-- llama-bench's Markdown gives a size with its unit.
-- +goose StatementBegin
create function benchd_private.bytes(size text) returns bigint language sql immutable as $$
    select case when size ~ '^\d{1,18}$' then size::bigint
                when size ~ '^\d{1,9}(\.\d{1,9})? [MG]iB$' then (split_part(size, ' ', 1)::numeric * case when size like '%MiB' then 1048576 else 1073741824 end)::bigint end
$$;
-- +goose StatementEnd

-- Each gets, after its own columns, the conditions that it lacks.
-- +goose StatementBegin
do $$
declare
    relation regclass;
    added record;
begin
    foreach relation in array '{benchd.receipts,benchd.points,benchd.latest,benchd.comparison}'::regclass[] loop
        with wanted (name, type, expression, meaning, position) as (
            select name, 'text', format('conditions ->> %L', name), coalesce(col_description('benchd.receipts'::regclass, attnum), 'The condition of this name.'), position
            from unnest('{runner,weights,flash_attn,n_batch,n_ubatch,n_threads,n_gpu_layers,type_k,type_v,host,cpu,gpu,gpu_uuid,build,commit,driver,backends}'::text[]) with ordinality as keys (name, position)
            left join pg_attribute on attrelid = 'benchd.receipts'::regclass and attname = name
            union all values
                ('model_size', 'bigint', $e$benchd_private.bytes(conditions ->> 'model_size')$e$, 'The model''s size in bytes.', 100),
                ('n_prompt', 'integer', $e$benchd_private.tokens(test, 'pp')$e$, 'The tokens of the test''s prompt.', 101),
                ('n_gen', 'integer', $e$benchd_private.tokens(test, 'tg')$e$, 'The tokens that the test generates.', 102),
                ('n_depth', 'integer', $e$benchd_private.tokens(test, '@d')$e$, 'The tokens that are in the cache before the test.', 103))
        select string_agg(format('%s as %I', expression, name), ', ' order by position) as columns,
               string_agg(format('add attribute %I %s', name, type), ', ' order by position) as attributes,
               string_agg(format('comment on column %s.%I is %L', relation, name, meaning), '; ') as comments
        into added from wanted where not exists (select from pg_attribute where attrelid = relation and attname = name);
        if relation = 'benchd.comparison'::regclass then
            execute format('alter type %s %s', relation, added.attributes);
        else
            execute format('create or replace view %s as select own.*, %s from (%s) own', relation, added.columns, rtrim(pg_get_viewdef(relation), ';'));
        end if;
        execute added.comments;
    end loop;
end $$;
-- +goose StatementEnd
