-- From a selector to the receipts that match it.

create type benchd_private.term as (
    key     text,
    value   text,
    -- For LIKE; null when the value has no wildcard.
    pattern text
);

-- Reads what receipts.ParseSelector reads. Control characters are refused,
-- which frees three of them to hold the place of escapes during the split.
create function benchd_private.terms(selector text) returns benchd_private.term[]
language plpgsql immutable as $$
declare
    hidden constant text := chr(1) || chr(2) || chr(3);
    part text;
    key text;
    value text;
    terms benchd_private.term[] := '{}';
begin
    if selector ~ '[\x01-\x1f\x7f]' then
        raise invalid_parameter_value using message = 'a selector holds a control character; write * in its place';
    end if;
    foreach part in array string_to_array(
        replace(replace(replace(coalesce(selector, ''), '\\', chr(1)), '\,', chr(2)), '\*', chr(3)), ',')
    loop
        continue when trim(part) = '';
        key := case when strpos(part, '=') = 0 then 'label' else lower(trim(split_part(part, '=', 1))) end;
        value := trim(substr(part, strpos(part, '=') + 1));
        if key = '' then
            raise invalid_parameter_value
                using message = format('selector "%s" has "=" with no key before it; write key=value', selector);
        end if;
        terms := terms || row(
            translate(key, hidden, '\,*'),
            translate(value, hidden, '\,*'),
            case when strpos(value, '*') > 0 then translate(
                regexp_replace(replace(value, chr(1), '\'), '[\\%_]', '\\\&', 'g'), '*' || chr(2) || chr(3), '%,*')
            end)::benchd_private.term;
    end loop;
    return terms;
end $$;

-- Where a key's values are: the table, the column of receipts that points to
-- it, and the expression that reads the value.
create function benchd_private.location(key text, out source text, out reference text, out expression text)
language sql stable as $$
    select source, reference, expression from (
        values ('id', 'receipts', null, 'id'), ('label', 'receipts', null, 'label'), ('status', 'receipts', null, 'status'),
               ('run', 'runs', 'run_id', 'name'), ('sweep', 'runs', 'run_id', 'sweep'),
               ('metric', 'workloads', 'workload_id', 'metric')
        union all
        select 'series_id', 'workloads', 'workload_id', 'series::text'
        where not exists (select from benchd_private.condition_keys k where k.key = 'series_id')
        union all
        select k.key, 'workloads', 'workload_id', format('conditions ->> %L', k.key)
        from benchd_private.condition_keys k where k.class in ('workload', 'machine')
        union all
        select k.key, 'contexts', 'context_id', format('conditions ->> %L', k.key)
        from benchd_private.condition_keys k where k.class in ('build', 'environment')
    ) as locations (key, source, reference, expression)
    where locations.key = location.key
$$;

create function benchd_private.ids_where(source text, tests text) returns integer[]
language plpgsql stable as $$
declare
    ids integer[];
begin
    execute format('select array(select id from benchd_private.%I where %s)', source, tests) into ids;
    return ids;
end $$;

-- The SQL test for rows of benchd_private.receipts, named r, that satisfy the
-- terms. It searches the small tables of conditions and never the merged jsonb.
--
-- The planner cannot tell whether a test of jsonb holds for one series or for
-- half of them. For a query that reads every match, resolve searches those
-- tables first and lists the IDs, from which it can.
create function benchd_private.predicate(terms benchd_private.term[], resolve boolean default false) returns text
language sql stable as $$
    select coalesce(string_agg(
        case when reference is null then tests
             when resolve then format('r.%I = any(%L::integer[])', reference, benchd_private.ids_where(source, tests))
             else format('r.%I in (select id from benchd_private.%I where %s)', reference, source, tests) end,
        ' and '), 'true')
    from (
        select l.source, l.reference, string_agg(case
            when l.source is null then (t.value = '')::text
            when t.value = '' then format('%s is null', own.expression)
            when t.pattern is not null then format('%s like %L', own.expression, t.pattern)
            -- git and llama-bench shorten a commit to different lengths.
            when t.key = 'commit' and t.value ~ '^[0-9a-f]{7,}$' then
                format('(starts_with(%1$s, %2$L) or length(%1$s) >= 7 and starts_with(%2$L, %1$s))', own.expression, t.value)
            when l.expression = 'series::text' and t.value ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' then format('series = %L', t.value)
            when t.key = 'label' then format('left(r.label, 100) = %L and r.label = %L', left(t.value, 100), t.value)
            when l.expression like 'conditions %' then format('conditions @> %L', jsonb_build_object(t.key, t.value))
            else format('%s = %L', own.expression, t.value) end, ' and ') as tests
        from unnest(terms) t
        cross join lateral benchd_private.location(t.key) l
        cross join lateral (select case when l.source = 'receipts' then 'r.' else '' end || l.expression) as own (expression)
        group by l.source, l.reference
    ) by_table
$$;

-- The extension fuzzystrmatch has this, but not every server has the extension.
create function benchd_private.edit_distance(a text, b text) returns integer
language plpgsql immutable strict as $$
declare
    previous integer[] := array(select generate_series(0, length(b)));
    current integer[];
begin
    for i in 1 .. length(a) loop
        current := array[i];
        for j in 1 .. length(b) loop
            current := current || least(previous[j + 1] + 1, current[j] + 1,
                                        previous[j] + (substr(a, i, 1) <> substr(b, j, 1))::integer);
        end loop;
        previous := current;
    end loop;
    return previous[length(b) + 1];
end $$;

create function benchd_private.nearest_words(word text, known text[]) returns text
language sql immutable as $$
    select string_agg(left(candidate, 80), ', ') from (
        select candidate from unnest(known) candidate
        order by benchd_private.edit_distance(lower(left(word, 30)), lower(left(candidate, 30))), candidate
        limit 5
    ) nearest
$$;

create function benchd_private.matches_any(terms benchd_private.term[], resolve boolean default false) returns boolean
language plpgsql stable as $$
declare
    any_match boolean;
begin
    execute format('select exists (select from benchd_private.receipts r where %s)', benchd_private.predicate(terms, resolve)) into any_match;
    return any_match;
end $$;

-- Raises no_data_found, naming the term at fault, unless a receipt matches.
create function benchd_private.require_match(terms benchd_private.term[]) returns void
language plpgsql stable as $$
declare
    term benchd_private.term;
    place record;
    known text[];
begin
    if cardinality(terms) = 0 or benchd_private.matches_any(terms) then
        return;
    end if;
    if not benchd_private.matches_any('{}') then
        raise no_data_found using message = 'there are no receipts yet; make some with "benchd run SWEEP" or "benchd demo"';
    end if;
    foreach term in array terms loop
        continue when benchd_private.matches_any(array[term]);
        select * into place from benchd_private.location(term.key);
        if place.source is null then
            known := array(select key::text from benchd_private.condition_keys) || '{id,label,status,run,sweep,metric}'::text[];
            raise no_data_found using message = format('no receipt has the key "%s"; the nearest keys are: %s',
                term.key, benchd_private.nearest_words(term.key, known));
        end if;
        execute format('select array(select distinct value::text from (select %s from benchd_private.%I limit 100000) as sample (value)
                        where value is not null limit 500)', place.expression, place.source) into known;
        raise no_data_found using message = format('no receipt has %s=%s; %s', term.key, term.value,
            coalesce('the nearest values are: ' || benchd_private.nearest_words(term.value, known), 'none has a ' || term.key));
    end loop;
    raise no_data_found using message = format('no receipt has all of %s, though each alone matches some; leave one out',
        (select string_agg(t.key || '=' || t.value, ', ') from unnest(terms) t));
end $$;

create or replace function benchd.find(selector text) returns setof benchd.receipts
language plpgsql stable as $$
declare
    terms constant benchd_private.term[] := benchd_private.terms(selector);
begin
    perform benchd_private.require_match(terms);
    return query execute format(
        'select shown.* from benchd_private.receipts r join benchd.receipts shown using (id) where %s order by r.measured_at, r.id',
        benchd_private.predicate(terms, resolve => true));
end $$;

comment on function benchd.find is 'The receipts that match a selector such as ''gpu=*H100*,cache=warm'', oldest first. It is an error if none does.';
