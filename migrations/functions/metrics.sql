-- What a metric's name tells. The rules are those of package receipts, and a test keeps them so.

-- Its words before "per" or a slash, and those after, each between spaces.
create function benchd_private.parts_of(metric text, out amount text, out per text) language sql immutable as $$
    select split_part(words, ' per ', 1) || ' ', coalesce(substring(words from ' per( .*)$'), '')
    from regexp_replace(' ' || replace(lower(metric), '/', ' per ') || ' ', '[^[:alpha:]µ]+', ' ', 'g') words
$$;

create function benchd_private.names_time(words text) returns boolean language sql immutable as $$
    select words ~ ' (latency|time|duration|seconds?|sec|[muµn]?s|(milli|micro|nano)seconds) '
$$;

create function benchd_private.is_time_or_rate(metric text) returns boolean language sql immutable as $$
    select amount !~ ' (errors|failures|faults|stalls|misses|drops|retries|timeouts) '
       and (benchd_private.names_time(amount || per) or amount ~ ' (tps|fps|qps|rps|gbps|bandwidth|throughput) '
            or lower(metric) ~ '(per_joule|flops|throughput)$')
    from benchd_private.parts_of(metric)
$$;

-- Whether less of it is plainly better, though it was stored with the opposite guess.
create function benchd_private.is_cost(metric text) returns boolean language sql immutable as $$
    select benchd_private.names_time(amount) and not benchd_private.names_time(per) and amount !~ ' (speedup|saved|ratio|score|factor) '
       and not (per = '' and amount ~ ' (s|sec|second) ')
    from benchd_private.parts_of(metric)
$$;

create function benchd_private.guess_warning(metric text) returns text language sql immutable as $$
    select 'a higher ' || metric || ' is taken to be better; state it with "better": "higher" or "lower"'
$$;
