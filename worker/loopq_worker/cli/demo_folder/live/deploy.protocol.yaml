format: protocol/1
protocol: {id: deploy, revision: 1, description: "Test a commit, then roll it out."}
artifacts: {intent: {}}
evidence_kinds: {tests: {}, rollout: {}}
claims:
  green: {true_when: {evidence: {kind: tests, result: passed}}}
  live: {true_when: {evidence: {kind: rollout, result: healthy}}}
actions:
  test: {description: Run the test suite., may_produce: [{evidence: tests}]}
  stage: {description: Roll out to staging., precondition: {claim: green}}
  release:
    description: Roll out to production.
    precondition: {claim: green}
    requires: [{capability: production}]
    may_produce: [{evidence: rollout}]
  migrate: {description: Change the database's schema.}
outcomes:
  released: {requires: {claim: live}}
