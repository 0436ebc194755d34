format: protocol/1
protocol: {id: convert, revision: 1}
artifacts: {intent: {}}

actions:
  to_utf8:
    description: Convert a text file of the inbox to UTF-8.
