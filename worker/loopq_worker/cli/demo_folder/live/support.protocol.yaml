format: protocol/1
protocol: {id: support, revision: 1, description: Answer a customer.}
artifacts: {intent: {}}
actions:
  think: {description: Decide what to do next.}
  find_order: {description: Look an order up.}
  send_reply: {description: Write to the customer.}
