# A support agent whose tools are the Go functions in shop/. main.go says how to run it.
providers:
  openai:
    kind: openai-responses
    api_key: env:OPENAI_API_KEY
tools:
  find_order:
    go: true
    idempotent: true
  refund_order:
    go: true
    approval:
      default: ask
      rules:
        - when: {properties: {cents: {maximum: 1000}}}
          then: allow
    dedupe_by: [order_id]
    limits:
      - {sum: cents, max: 50000, per: tenant, period: day, then: ask}
    on_unknown: ask
redact:
  apply_to: [input, results]
  patterns:
    - {pattern: '\b\d{13,19}\b', with: '[card]'}
agents:
  support:
    provider: openai
    model: gpt-6-astra
    instructions: You help with orders. Look an order up before you refund it.
    tools: [find_order, refund_order]
