# For AWS: make deploy CONFIG=examples/turnbook.aws.yaml
providers:
  openai:
    kind: openai-agents
    api_key: secret:turnbook/openai-key
tools:
  refund:
    description: Refund an order
    parameters:
      type: object
      properties: {order_id: {type: string}, amount: {type: number}}
      required: [order_id]
    http:
      url: https://shop.example.com/refund
      headers: {Authorization: "secret:turnbook/shop-auth"}
    approval: ask
agents:
  support:
    provider: openai
    model: gpt-6-astra
    instructions: You help with orders.
    tools: [refund]
