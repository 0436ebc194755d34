# These actions only pretend. What they write to stderr is their live output.
arguments=$(cat)
say() { for line in "$@"; do echo "$line" >&2; sleep 0.6; done; }
case "$1 $arguments" in
  test*'"sha":"f'*)
    say "collected 214 tests" "tests/unit ........ 148 passed"
    echo "FAILED tests/checkout/test_totals.py::test_rounding" >&2
    exit 1 ;;
  test*)
    say "collected 214 tests" "tests/unit ........ 148 passed" "tests/checkout .... 41 passed" "tests/browser ..... 25 passed"
    echo '{"passed": 214, "evidence": [{"kind": "tests", "result": "passed"}]}' ;;
  stage*)
    say "pushing the image" "1 of 2 instances healthy" "2 of 2 instances healthy"
    echo '{"instances": 2}' ;;
  release*)
    for n in 1 2 3 4 5 6; do say "draining instance $n" "$n of 6 instances healthy"; done
    echo '{"instances": 6, "evidence": [{"kind": "rollout", "result": "healthy"}]}' ;;
  migrate*)
    for n in 10 20 30 40 50 60 70 80 90 100; do say "rewriting the table: $n%"; done
    echo '{"rows": 1204551}' ;;
  find_order*) echo '{"status": "shipped", "item": "Glass teapot", "paid": "48.00 EUR"}' ;;
  send_reply*) echo '{"sent": true}' ;;
esac
