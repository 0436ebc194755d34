# An action reads its arguments as JSON on stdin, and prints one JSON object.
arguments=$(cat)
sleep 0.1
case "$1 $arguments" in
  charge*expired*) echo "the card has expired" >&2; exit 1 ;;
  charge*) echo '{"evidence": [{"kind": "payment", "result": "taken"}]}' ;;
  *) printf '{"done": "%s", "for": %s}\n' "$1" "$arguments" ;;
esac
