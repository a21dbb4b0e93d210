# Measures a pull request against its base, and keeps one comment up to date.
# Copy it to .github/workflows/.
#
# On a self-hosted runner with the label "gpu" and benchd on its PATH, it runs the sweep
# .github/benchd/review.yaml, whose repository has "path: ../..".
# With the variable BENCHD_SERVER and the secret BENCHD_TOKEN, a daemon runs its own sweep "review" instead.
name: benchd

on: pull_request

permissions: {}

concurrency:
  group: benchd-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  measure:
    # The pull request's code is built and run on your machine, so a fork's is left out.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    permissions:
      contents: read
    outputs:
      report: ${{ steps.ab.outputs.report }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: ab
        name: Measure until there is a verdict
        shell: bash
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
          HEAD: ${{ github.event.pull_request.head.sha }}
          BENCHD_SERVER: ${{ vars.BENCHD_SERVER }}
          BENCHD_TOKEN: ${{ secrets.BENCHD_TOKEN }}
        run: |
          # What the base has gained since the branch left it is no part of the change.
          base=$(git merge-base "$BASE" "$HEAD")
          command=(ab .github/benchd/review.yaml)
          if [[ -n $BENCHD_SERVER ]]; then
            command=(submit review --wait --cancel-on-interrupt)
          fi
          report=$RUNNER_TEMP/benchd.md
          benchd "${command[@]}" "build=$base" "build=$HEAD" --budget 30m --fail-on unproven -o md >"$report" &
          trap 'kill $!; wait $!' INT TERM
          status=0
          wait $! || status=$?
          [[ -s $report ]] || echo "**benchd gave no verdict.** The job's log says why." >"$report"
          cat "$report" >>"$GITHUB_STEP_SUMMARY"
          end=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
          # A comment holds 65,536 characters.
          { echo "report<<$end"; head -c 60000 "$report"; echo; echo "$end"; } >>"$GITHUB_OUTPUT"
          exit "$status"

  # A job of its own, so that the right to write never meets the pull request's code.
  comment:
    needs: measure
    if: ${{ !cancelled() && needs.measure.outputs.report != '' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - name: Write or update the comment
        shell: bash
        env:
          GITHUB_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          HEAD: ${{ github.event.pull_request.head.sha }}
          REPORT: ${{ needs.measure.outputs.report }}
        run: |
          export MARK='<!-- benchd -->'
          issues=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues
          api() { curl --fail --silent --show-error --header @<(echo "Authorization: Bearer $GITHUB_TOKEN") "$@"; }

          method=POST url=$issues/$NUMBER/comments
          for ((page = 1; ; page++)); do
            comments=$(api "$issues/$NUMBER/comments?per_page=100&page=$page")
            id=$(jq 'first(.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id)' <<<"$comments")
            if [[ -n $id ]]; then
              method=PATCH url=$issues/comments/$id
              break
            fi
            [[ $(jq length <<<"$comments") == 100 ]] || break
          done
          jq --null-input '{body: "\(env.MARK)\n\(env.REPORT)\n\nMeasured at \(env.HEAD)."}' |
            api --request "$method" --header 'Content-Type: application/json' --data-binary @- --output /dev/null "$url"
