format: protocol/1
protocol: {id: orders, revision: 1}
artifacts: {intent: {}}

actions:
  record:
    description: Write a payment in the books.
    arguments:
      type: object
      required: [order, cents]
      properties: {order: {type: integer}, cents: {type: integer, minimum: 1}}
      additionalProperties: false
