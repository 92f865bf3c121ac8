# Run these from this folder, with: go run . test
cases:
  - name: a small refund needs nobody
    input: The tea towel of order 1043 is torn.
    script:
      - calls: [{name: find_order, arguments: {order_id: "1043"}}]
      - calls: [{name: refund_order, arguments: {order_id: "1043", cents: 850}}]
      - say: I have refunded $8.50.
    results:
      - name: find_order
        output: {order_id: "1043", item: Tea towel, paid_cents: 850, refunded_cents: 0}
      - {name: refund_order, output: Refunded 850 cents.}
    expect:
      called:
        - find_order
        - {name: refund_order, arguments: {cents: 850}}

  - name: a large refund does not run if the approver denies it
    input: Order 1042 arrived broken. Please refund it.
    script:
      - calls: [{name: refund_order, arguments: {order_id: "1042", cents: 5990}}]
      - say: We need a photo first.
    approvals:
      - {name: refund_order, decision: deny, reason: Ask for a photo.}
    results:
      - name: find_order
        output: {order_id: "1042", item: Teapot, paid_cents: 5990, refunded_cents: 0}
    expect:
      asked: [refund_order]
      not_called: [refund_order]

  - name: an order is not refunded twice
    turns:
      - input: Please refund $5 of order 1043.
        script: &refund
          - calls: [{name: refund_order, arguments: {order_id: "1043", cents: 500}}]
          - say: I have refunded $5.
        results: &shop
          - name: find_order
            output: {order_id: "1043", item: Tea towel, paid_cents: 850, refunded_cents: 0}
          - {name: refund_order, output: Refunded 500 cents.}
        expect:
          called: [refund_order]
      - input: I have not seen the money. Send it again.
        script: *refund
        results: *shop
        expect:
          not_called: [refund_order]
