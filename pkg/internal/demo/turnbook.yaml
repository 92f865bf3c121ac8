# The demo's config. Both hosts live inside the process; .invalid names never resolve outside it.
providers:
  simulator:
    kind: openai-agents
    base_url: http://simulator.invalid/v1
    api_key: env:SIMULATOR_KEY
tools:
  refund:
    description: Refund an order
    parameters:
      type: object
      properties: {order_id: {type: string}, amount: {type: number}}
      required: [order_id, amount]
    http: {url: "http://shop.invalid/refund"}
    approval: ask
agents:
  demo:
    provider: simulator
    model: simulated-model
    instructions: You help with orders.
    tools: [refund]
prices:
  simulated-model: {input: 1.25, cache_read: 0.125, output: 10}
