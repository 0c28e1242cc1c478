# shellcheck shell=bash
# How scripts/test runs its steps, and which failures it tries again. Source common.sh first.

logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT
# pytest's status if the lab voided a trial of each failed test. See tests/support/voids.py.
only_voids_failed=75
most_reruns=3
wrapper=()
again=()
remark=

python_tests() {
    PYTHONDONTWRITEBYTECODE=1 "${wrapper[@]}" pytest -q -o "cache_dir=$logs/${step-}.cache" "$@" "${again[@]}"
}

# Runs steps one after the other, in the background. Each prints its output when it has ended.
lane() {
    {
        # bash has a background job ignore Ctrl-C.
        trap - INT
        set +e
        local step started outcome
        for step in "$@"; do
            started=$SECONDS
            (set -e; "$step") </dev/null >"$logs/$step" 2>&1
            case $? in
                0) outcome=passed ;;
                "$only_voids_failed") outcome=VOIDED ;;
                *) outcome=FAILED ;;
            esac
            printf '%-14s %s in %d s%s\n' "$step" "$outcome" $((SECONDS - started)) "$remark" >>"$logs/outcomes"
            { say "$step $outcome"; cat "$logs/$step"; } | flock "$logs/outcomes" cat
        done
    } &
}

# The lanes starve each other, and the lab then rightly voids a trial. Such tests run again, with
# the machine to themselves. A step with any other failure has failed for good.
rerun_voided_tests() {
    local round voided
    again=(--last-failed --last-failed-no-failures none --numprocesses 0)
    for ((round = 1; round <= most_reruns; round++)); do
        mapfile -t voided < <(awk '$2 == "VOIDED" { print $1 }' "$logs/outcomes")
        sed -i 's/ VOIDED / had voided trials /' "$logs/outcomes"
        remark=", alone ($round of $most_reruns)" lane "${voided[@]}"
        wait
    done
}

# Waits for the lanes, and fails unless each step has passed in the end.
conclude() {
    wait
    rerun_voided_tests
    say "All steps, $SECONDS s after the start"
    cat "$logs/outcomes"
    ! grep -q -e FAILED -e VOIDED "$logs/outcomes"
}
