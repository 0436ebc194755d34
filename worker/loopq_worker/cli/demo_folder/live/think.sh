# A driver with a fixed plan, where a real one would call a language model. It counts the results that it has seen.
results=$(grep -o '"role":"tool"' | wc -l)
sleep 0.3
call() {
  printf '{"blocks": [{"type": "text", "Text": "%s"}, {"type": "tool_use", "Name": "%s", "Input": %s}]}\n' "$1" "$2" "$3"
}
case $((results)) in
  0) call "I will look the order up." find_order '{"customer": "of this ticket"}' ;;
  1) call "The teapot was shipped, so it broke on the way." loopq.ask \
       '{"question": "The customer'"'"'s teapot arrived broken. Shall I offer a replacement or a refund?"}' ;;
  2) call "I will tell the customer." send_reply '{"template": "damaged-in-transit"}' ;;
  *) echo '{"blocks": [{"type": "text", "Text": "The customer has our reply."}]}' ;;
esac
