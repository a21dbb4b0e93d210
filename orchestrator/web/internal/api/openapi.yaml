openapi: 3.0.3
info:
  title: benchd
  version: "1"
  description: |
    Receipts, verdicts, alerts and the queue of a benchd database, through any of its daemons.

    Every POST takes a token that may write. A GET takes one if the daemon was started with
    `--read token`. A parameter or a field that a route does not know is refused. Later releases
    may add routes, parameters, fields and values of enumerations. What is not known is null, but
    a text that a receipt or a run lacks, such as its note or its sweep, is empty.
  license: {name: Apache-2.0}
servers:
  - url: /api/v1
security: [{}, {token: []}]

paths:
  /openapi.json:
    get:
      operationId: getDocument
      summary: This document
      responses:
        "200":
          description: The document.
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/Problem"}

  /receipts:
    get:
      operationId: listReceipts
      summary: Receipts, newest first, without their raw output and telemetry
      description: Those with no time come last. A selector that matches nothing gives 404, with the nearest keys or values.
      parameters:
        - $ref: "#/components/parameters/selector"
        - {name: since, in: query, schema: {type: string}, description: "Leaves out what is older than this date (UTC) or RFC 3339 time, or has no time."}
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: A page.
          content: {application/json: {schema: {$ref: "#/components/schemas/ReceiptPage"}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: uploadReceipts
      summary: Store results, all of them or none
      description: |
        The body is receipt JSON, or any other file that `benchd import` reads, of at most 256 MiB.
        Its format is told from its content. It may have `Content-Encoding: gzip`. Sending it again adds nothing.
      security: [{token: []}]
      parameters:
        - {name: name, in: query, schema: {type: string, default: upload}, description: What receipts and errors call their source. Nothing is opened.}
        - {name: tag, in: query, schema: {type: array, items: {type: string}}, description: "A condition that the results do not state, as key=value."}
        - {name: sweep, in: query, schema: {type: string}, description: The sweep that the new runs belong to.}
        - {name: dry_run, in: query, schema: {type: boolean, default: false}, description: "Count, and store nothing."}
        - {name: retract_misread, in: query, schema: {type: boolean, default: false}, description: Replace the receipts that an earlier import made of these rows under other conditions.}
      requestBody:
        required: true
        content: {"*/*": {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/Uploaded"}}}
        default: {$ref: "#/components/responses/Problem"}

  /receipts/{id}:
    get:
      operationId: getReceipt
      summary: One receipt, with its raw output and telemetry
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}, description: "The ID, or a beginning that only one has."}
      responses:
        "200":
          description: The receipt.
          content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}
        default: {$ref: "#/components/responses/Problem"}

  /runs:
    get:
      operationId: listRuns
      summary: Runs, newest first
      parameters:
        - {name: sweep, in: query, schema: {type: string}, description: Only those of this sweep.}
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: A page.
          content: {application/json: {schema: {$ref: "#/components/schemas/RunPage"}}}
        default: {$ref: "#/components/responses/Problem"}

  /runs/{id}:
    get:
      operationId: getRun
      summary: One run that has begun, with its verdicts if it is an A/B
      description: For its receipts, list them with the selector `run=ID`.
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The run.
          content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}
        default: {$ref: "#/components/responses/Problem"}

  /delta:
    get:
      operationId: getDelta
      summary: Verdicts from stored receipts, as `benchd delta` gives them
      parameters:
        - {name: base, in: query, required: true, schema: {type: string}, description: A selector.}
        - {name: candidate, in: query, required: true, schema: {type: string}, description: A selector.}
        - {name: where, in: query, schema: {type: string}, description: A selector that narrows both sides.}
        - {name: ignore, in: query, schema: {type: array, items: {type: string}}, description: Keys in which a difference is accepted.}
        - $ref: "#/components/parameters/margin"
        - {name: until, in: query, schema: {type: string}, description: Leaves out what was measured after this date (UTC) or RFC 3339 time.}
      responses:
        "200":
          description: A row for each pair of series.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Comparison"}}}}
        default: {$ref: "#/components/responses/Problem"}

  /steps:
    get:
      operationId: listSteps
      summary: The changes of level in each matching series, as `benchd steps` gives them
      parameters:
        - $ref: "#/components/parameters/selector"
        - $ref: "#/components/parameters/margin"
      responses:
        "200":
          description: The steps, newest first.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Step"}}}}
        default: {$ref: "#/components/responses/Problem"}

  /alerts:
    get:
      operationId: listAlerts
      summary: Alerts, those that need somebody first, and then the newest
      parameters:
        - {name: state, in: query, schema: {type: array, items: {$ref: "#/components/schemas/AlertState"}}}
        - {name: kind, in: query, schema: {type: array, items: {$ref: "#/components/schemas/AlertKind"}}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000}, description: "Without it, all."}
      responses:
        "200":
          description: The alerts.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Alert"}}}}
        default: {$ref: "#/components/responses/Problem"}

  /alerts/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: integer, format: int64}}
    get:
      operationId: getAlert
      summary: One alert
      responses:
        "200": {$ref: "#/components/responses/Alert"}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: triageAlert
      summary: Set an alert's state, in the name of the token
      security: [{token: []}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Triage"}}}
      responses:
        "200": {$ref: "#/components/responses/Alert"}
        default: {$ref: "#/components/responses/Problem"}

  /submit:
    post:
      operationId: submit
      summary: Queue a run, or an A/B, of a sweep that a daemon serves
      description: Follow it at `/queue/{run}` until `finished_at` is set, and then read `/runs/{id}`.
      security: [{token: []}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Submission"}}}
      responses:
        "202": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Problem"}

  /queue:
    get:
      operationId: listJobs
      summary: What is running and waiting, and then the latest that has ended
      parameters:
        - {name: ended, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 10}, description: How many that have ended to list.}
      responses:
        "200":
          description: The jobs.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Job"}}}}
        default: {$ref: "#/components/responses/Problem"}

  /queue/{run}:
    get:
      operationId: getJob
      summary: Where one run in the queue stands
      parameters:
        - $ref: "#/components/parameters/run"
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Problem"}

  /queue/{run}/cancel:
    post:
      operationId: cancel
      summary: Stop a run; what it has measured is kept
      description: One that has ended gives 409.
      security: [{token: []}]
      parameters:
        - $ref: "#/components/parameters/run"
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Problem"}

  /devices:
    get:
      operationId: listDevices
      summary: Each host that has run a daemon, with its devices and sweeps
      responses:
        "200":
          description: The hosts, by name.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Host"}}}}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: From `benchd token create NAME`.}

  parameters:
    selector: {name: selector, in: query, schema: {type: string}, description: "key=value[,key=value…]. A value may hold *, and a bare word is a label."}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    cursor: {name: cursor, in: query, schema: {type: string}, description: The `next_cursor` of the page before. Give the same filters with it.}
    margin: {name: margin, in: query, schema: {type: number, minimum: 0, maximum: 100, exclusiveMaximum: true}, description: "The largest change that counts as none, in percent. By default 2, or for a run of ab its own."}
    run: {name: run, in: path, required: true, schema: {type: string}}

  responses:
    Problem:
      description: |
        400: a fault in the request. 401: no token, or a bad one. 403: a token that may only read, or a
        Host or Origin that is not the server's. 404: no such thing. 409: too late. 413: too large.
        503: Postgres is away, so try again. 504: the query took too long.
      content: {application/json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Alert:
      description: The alert as it is now.
      content: {application/json: {schema: {$ref: "#/components/schemas/Alert"}}}
    Job:
      description: The job as it is now.
      content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}

  schemas:
    Conditions: {type: object, additionalProperties: {type: string}}
    Changes:
      description: The old and the new value of each key that changed.
      type: object
      additionalProperties: {type: array, minItems: 2, maxItems: 2, items: {type: string, nullable: true}}
    Direction: {type: string, enum: [higher, lower]}
    RunKind: {type: string, enum: [run, ab, import]}
    AlertKind: {type: string, enum: [slower, memory, failed, silent, faster]}
    AlertState: {type: string, enum: [open, confirmed, dismissed, accepted, fixed]}
    Problem:
      type: object
      required: [error]
      properties:
        error: {type: string, description: "What is wrong, and what to do."}
    Receipt:
      description: What one launch measured for one test.
      type: object
      required: [id, run, round, measured_at, label, status, reason, metric, better, value, samples, peak_mem_gb, mfu_percent, note,
        warnings, conditions]
      properties:
        id: {type: string}
        run: {type: string}
        round: {type: integer, nullable: true}
        measured_at: {type: string, format: date-time, nullable: true}
        label: {type: string}
        status: {type: string, enum: [ok, failed, timeout, skipped, invalid], description: Only ok enters a statistic.}
        reason: {type: string, description: Why the status is not ok.}
        metric: {type: string}
        better: {$ref: "#/components/schemas/Direction"}
        value: {type: number, format: double, nullable: true}
        samples: {type: array, items: {type: number, format: double}, description: Repetitions inside the launch. They are not replicates.}
        peak_mem_gb: {type: number, format: double, nullable: true, description: In 2^30 bytes.}
        mfu_percent: {type: number, format: double, nullable: true}
        note: {type: string}
        warnings: {type: array, items: {type: string}}
        conditions: {$ref: "#/components/schemas/Conditions"}
        lane: {type: string, description: Keeps apart series that a sweep runs side by side.}
        observations: {type: object, additionalProperties: true, description: What was seen during the launch.}
        command: {type: array, items: {type: string}}
        env: {type: array, items: {type: string}}
        stdout: {type: string}
        stderr: {type: string}
        telemetry: {type: array, items: {$ref: "#/components/schemas/Reading"}}
        retracted: {type: string, description: Why it is left out of the statistics.}
    Reading:
      description: One GPU at one moment of a launch.
      type: object
      required: [seconds, gpu]
      properties:
        seconds: {type: number, format: double}
        gpu: {type: integer}
        temperature_c: {type: number, format: double}
        clock_mhz: {type: number, format: double}
        power_w: {type: number, format: double}
        memory_gb: {type: number, format: double}
    ReceiptPage:
      type: object
      required: [items, next_cursor]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Receipt"}}
        next_cursor: {type: string, nullable: true, description: Null on the last page.}
    Uploaded:
      type: object
      required: [new, known, skipped, remarks]
      properties:
        new: {type: integer}
        known: {type: integer, description: Receipts that were stored already.}
        misread: {type: integer, description: "Rows that were stored under other conditions. They count as known, or as new if they were replaced."}
        difference: {type: string, description: What differs in the first of them.}
        retracted: {type: integer, description: Known receipts that are retracted.}
        other_label: {type: string, description: The first label that a known receipt has in place of the file's.}
        skipped: {type: integer, description: Rows that were no result.}
        remarks: {type: array, items: {type: string}}
    RunSummary:
      type: object
      required: [id, kind, sweep, host, note, started_at, finished_at, interrupted, n_receipts, n_ok]
      properties:
        id: {type: string}
        kind: {$ref: "#/components/schemas/RunKind"}
        sweep: {type: string}
        host: {type: string}
        note: {type: string}
        started_at: {type: string, format: date-time}
        finished_at: {type: string, format: date-time, nullable: true}
        interrupted: {type: boolean}
        n_receipts: {type: integer}
        n_ok: {type: integer}
    RunPage:
      type: object
      required: [items, next_cursor]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/RunSummary"}}
        next_cursor: {type: string, nullable: true, description: Null on the last page.}
    Run:
      type: object
      required: [id, kind, sweep, file, source, command, host, note, started_at, rounds, label_keys, finished_at, interrupted, verdicts]
      properties:
        id: {type: string}
        kind: {$ref: "#/components/schemas/RunKind"}
        sweep: {type: string}
        file: {type: string}
        source: {type: string, description: The sweep file's text at the time.}
        command: {type: array, items: {type: string}, description: The command that repeats the run.}
        host: {type: string}
        note: {type: string}
        started_at: {type: string, format: date-time}
        rounds: {type: integer, nullable: true, description: "Planned, or for an A/B allowed. Null for an import."}
        label_keys: {type: array, items: {type: string}}
        finished_at: {type: string, format: date-time, nullable: true}
        interrupted: {type: boolean}
        verdicts: {type: array, items: {$ref: "#/components/schemas/Comparison"}}
    Comparison:
      description: A verdict on one pair of series.
      type: object
      required: [conditions, metric, better, base, candidate, delta, delta_pct, ci_low_pct, ci_high_pct, n_base, n_candidate,
        peak_mem_delta_gb, verdict, differs, warnings, method, margin_pct, base_only, candidate_only, base_run, candidate_run,
        runs_left_out]
      properties:
        conditions: {allOf: [{$ref: "#/components/schemas/Conditions"}], description: Those that the sides share.}
        metric: {type: string}
        better: {$ref: "#/components/schemas/Direction"}
        base: {type: number, format: double, nullable: true}
        candidate: {type: number, format: double, nullable: true}
        delta: {type: number, format: double, nullable: true}
        delta_pct: {type: number, format: double, nullable: true}
        ci_low_pct: {type: number, format: double, nullable: true}
        ci_high_pct: {type: number, format: double, nullable: true}
        n_base: {type: integer}
        n_candidate: {type: integer}
        peak_mem_delta_gb: {type: number, format: double, nullable: true}
        verdict: {type: string, enum: [faster, slower, same, inconclusive, unreplicated, confounded, failed, unmatched]}
        differs: {type: array, items: {type: string}, description: "Keys, besides the treatment, that differ."}
        warnings: {type: array, items: {type: string}}
        method: {type: string, nullable: true, description: Where the interval comes from.}
        margin_pct: {type: number, format: double}
        base_only: {$ref: "#/components/schemas/Conditions"}
        candidate_only: {$ref: "#/components/schemas/Conditions"}
        base_run: {type: string, nullable: true}
        candidate_run: {type: string, nullable: true}
        runs_left_out: {type: integer}
    Step:
      description: A change of level in a series.
      type: object
      required: [series, conditions, metric, better, at, before_at, before, after, delta_pct, worse, drift, changed, run, receipt,
        before_run]
      properties:
        series: {type: string}
        conditions: {$ref: "#/components/schemas/Conditions"}
        lane: {type: string, description: "What else names the series, such as a hand-kept label."}
        metric: {type: string}
        better: {$ref: "#/components/schemas/Direction"}
        at: {type: string, format: date-time, description: When the first receipt at the new level was measured.}
        before_at: {type: string, format: date-time}
        before: {type: number, format: double, nullable: true}
        after: {type: number, format: double, nullable: true}
        delta_pct: {type: number, format: double, nullable: true}
        worse: {type: boolean}
        drift: {type: boolean, description: Set if the level moved slowly.}
        changed: {$ref: "#/components/schemas/Changes"}
        run: {type: string}
        receipt: {type: string}
        before_run: {type: string}
        guessed: {type: boolean, description: Set if nobody has said which way the metric improves.}
        n_failed: {type: integer, description: "Of a cell that began to fail, the launches that have."}
        n_launches: {type: integer}
        missing: {type: boolean, description: Set for a test that has stopped appearing.}
    Alert:
      description: Series that stepped together.
      type: object
      required: [id, kind, state, summary, sweep, host, at, raised_at, updated_at, delta_pct, blame, commit, changed, conditions, steps,
        confirmation, evidence, bisection, command, note, history, notified_at]
      properties:
        id: {type: integer, format: int64}
        kind: {$ref: "#/components/schemas/AlertKind"}
        state: {$ref: "#/components/schemas/AlertState"}
        summary: {type: string}
        sweep: {type: string, nullable: true}
        host: {type: string, nullable: true}
        at: {type: string, format: date-time}
        raised_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        delta_pct: {type: number, format: double, nullable: true}
        blame: {type: string, enum: [build, machine, model, null], nullable: true}
        commit: {type: string, nullable: true, description: The one that a bisection found.}
        changed: {$ref: "#/components/schemas/Changes"}
        conditions: {$ref: "#/components/schemas/Conditions"}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        confirmation: {type: string, nullable: true, description: The run of the A/B that measured it again.}
        evidence: {type: array, items: {$ref: "#/components/schemas/Comparison"}}
        bisection: {allOf: [{$ref: "#/components/schemas/Bisection"}], nullable: true}
        command: {type: array, items: {type: string}, nullable: true}
        note: {type: string, nullable: true}
        history: {type: array, items: {$ref: "#/components/schemas/AlertEvent"}}
        notified_at: {type: string, format: date-time, nullable: true}
    AlertEvent:
      type: object
      required: [at, state, by, note]
      properties:
        at: {type: string, format: date-time}
        state: {$ref: "#/components/schemas/AlertState"}
        by: {type: string}
        note: {type: string, nullable: true}
    Bisection:
      type: object
      required: [id, good, bad, commit, candidates, reason, probes]
      properties:
        failed: {type: boolean, description: Set if the search was for a crash or a wrong output.}
        id: {type: string}
        good: {type: string}
        bad: {type: string}
        commit: {type: string, nullable: true}
        candidates: {type: array, items: {$ref: "#/components/schemas/Commit"}, nullable: true}
        reason: {type: string, nullable: true, description: Why no one commit was found.}
        probes: {type: array, items: {$ref: "#/components/schemas/Probe"}, nullable: true}
    Commit:
      type: object
      required: [hash, subject]
      properties:
        hash: {type: string}
        subject: {type: string}
    Probe:
      description: One A/B of a bisection.
      type: object
      required: [run, base, candidate, outcome, row]
      properties:
        run: {type: string}
        base: {type: string}
        candidate: {type: string}
        outcome: {type: string}
        row: {allOf: [{$ref: "#/components/schemas/Comparison"}], nullable: true}
    Triage:
      type: object
      required: [state]
      properties:
        state: {$ref: "#/components/schemas/AlertState"}
        note: {type: string}
    Submission:
      description: It can choose only among the values in the daemon's own file, and the refs of its repository.
      type: object
      required: [sweep]
      properties:
        sweep: {type: string}
        host: {type: string, description: "By default, one that is free."}
        set: {type: array, items: {type: string}, description: "key=value[,value…], as --set takes them."}
        tag: {type: array, items: {type: string}, description: key=value}
        note: {type: string}
        ab: {$ref: "#/components/schemas/AB"}
    AB:
      description: Either base and candidate, or self.
      type: object
      properties:
        base: {type: string, description: key=value}
        candidate: {type: string, description: key=value}
        self: {type: boolean, description: Compares a side with itself.}
        min_rounds: {type: integer, description: The fewest rounds before a verdict may end a cell.}
        max_rounds: {type: integer, description: By default 40.}
        check: {type: boolean, description: Also compare the sides' output.}
        resident: {type: boolean, description: Keep both sides loaded and pair short requests.}
        until_proven: {type: boolean, description: Stop a cell once a loss past the margin is ruled out.}
        margin_pct: {type: number, format: double, description: By default 2.}
        precision_pct: {type: number, format: double, description: Go on until each interval is this narrow.}
        budget_seconds: {type: number, format: double}
    Job:
      description: A run in the queue.
      type: object
      required: [run, sweep, kind, state, host, devices, tick, submitted_by, submitted_at, started_at, finished_at, progress, error,
        request]
      properties:
        run: {type: string}
        sweep: {type: string}
        kind: {type: string}
        state: {type: string, enum: [queued, running, cancelling, stalled, finished, failed, refused, cancelled]}
        host: {type: string}
        devices: {type: array, items: {type: string}, nullable: true}
        tick: {type: string, format: date-time, nullable: true, description: "When it was due, if it comes from a schedule."}
        submitted_by: {type: string}
        submitted_at: {type: string, format: date-time}
        started_at: {type: string, format: date-time, nullable: true}
        finished_at: {type: string, format: date-time, nullable: true}
        progress: {type: string, nullable: true}
        error: {type: string, nullable: true}
        cancelled_by: {type: string, description: "The account or the token that cancelled it, if one did."}
        request: {type: object, additionalProperties: true, description: What was asked for.}
    Host:
      type: object
      required: [host, last_heartbeat, daemons, devices, sweeps, broken]
      properties:
        host: {type: string}
        last_heartbeat: {type: string, format: date-time}
        daemons: {type: integer, description: How many are alive there.}
        devices: {type: array, items: {$ref: "#/components/schemas/Device"}}
        sweeps: {type: array, items: {type: string}}
        broken: {type: object, additionalProperties: {type: string}, description: "The sweep files that do not load, each with its error."}
    Device:
      type: object
      required: [kind, host, index, device, software, name, uuid, cores, compute_capability, memory_gb, driver, cuda, granted]
      properties:
        kind: {type: string}
        host: {type: string}
        index: {type: integer, nullable: true}
        device: {type: string, description: What a sweep's devices takes for it.}
        software: {type: boolean}
        name: {type: string}
        uuid: {type: string, nullable: true}
        cores: {type: integer, nullable: true}
        compute_capability: {type: string, nullable: true}
        memory_gb: {type: number, format: double, nullable: true}
        driver: {type: string, nullable: true}
        cuda: {type: string, nullable: true}
        granted: {type: boolean}
