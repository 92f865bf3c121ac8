# For one machine: turnbook serve --config examples/turnbook.yaml
providers:
  openai:
    kind: openai-agents
    api_key: env:OPENAI_API_KEY
tools:
  refund:
    description: Refund an order
    parameters:
      type: object
      properties: {order_id: {type: string}, amount: {type: number}}
      required: [order_id]
    http:
      url: http://127.0.0.1:9001/refund
    approval: ask
agents:
  support:
    provider: openai
    model: gpt-6-astra
    instructions: You help with orders.
    tools: [refund]
