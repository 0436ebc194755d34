format: protocol/1
protocol: {id: deploy, revision: 1}
artifacts: {intent: {}}

evidence_kinds:
  test_run: {max_age: 1h}
  rollout: {}

claims:
  tests.pass:
    true_when: {evidence: {kind: test_run, result: passed}}

actions:
  test:
    description: Run a release's tests.
    may_produce: [{evidence: test_run}]
    arguments: &release
      type: object
      required: [version]
      properties: {version: {type: string, pattern: "^[0-9]+(\\.[0-9]+)*$", maxLength: 32}}
      additionalProperties: false
  deploy:
    description: Make a release the live one.
    precondition: {claim: tests.pass}
    requires: [{capability: production.write}]
    may_produce: [{evidence: rollout}]
    arguments: *release

outcomes:
  deployed:
    requires: {evidence: {kind: rollout, result: done}}
