# Which actions exist, and when each may run. bindings.json says which program each one is.
format: protocol/1
protocol: {id: hello, revision: 1}
artifacts: {intent: {}}

actions:
  greet:
    description: Greet someone by name.
  note:
    description: Append a line to out/notes.txt.
    requires: [{capability: notes.write}]   # so it waits for `loopq approve`
