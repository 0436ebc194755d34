format: protocol/1
protocol: {id: chat, revision: 1}
artifacts: {intent: {}}

actions:
  agent.step:
    description: Ask the model what to do next.
  notes.list:
    description: List the names of the user's notes.
    arguments: {type: object, properties: {}, additionalProperties: false}
  notes.read:
    description: Read one note.
    arguments:
      type: object
      required: [name]
      properties:
        name: &name {type: string, pattern: "^[a-z0-9-]{1,64}$", description: "Lower-case letters, digits and dashes."}
      additionalProperties: false
  notes.write:
    description: Create or replace a note. The user is asked to approve it.
    requires: [{capability: notes.write}]
    arguments:
      type: object
      required: [name, text]
      properties: {name: *name, text: {type: string}}
      additionalProperties: false
