format: protocol/1
protocol: {id: shop, revision: 1, description: Take an order from payment to the door.}
artifacts: {intent: {}}
evidence_kinds: {payment: {}}
claims:
  paid: {true_when: {evidence: {kind: payment, result: taken}}}
actions:
  charge: {description: Charge the card., may_produce: [{evidence: payment}]}
  pack: {description: Pack the parcel.}
  ship: {description: Ship what is paid for., precondition: {claim: paid}}
  refund: {description: Give money back., requires: [{capability: money.out}]}
  snoop: {description: Try to read the folder's secrets.}
