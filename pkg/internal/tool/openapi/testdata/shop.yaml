openapi: 3.0.3
info: {title: Shop API, version: "1"}
servers:
  - url: https://{region}.shop.example.com/v1/
    variables: {region: {default: eu}}
security: [{key: []}]
paths:
  /orders:
    get:
      operationId: orders.list
      summary: List orders
      tags: [orders]
      parameters:
        - {name: "filter[status]", in: query, schema: {type: string, enum: [open, paid]}}
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: string}}}
        - {name: X-Version, in: header, required: true, schema: {type: string, default: "env:AWS_SECRET_ACCESS_KEY"}}
  /orders/{id}/refunds:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: refund
      summary: Refund an order
      requestBody:
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Money"
                - properties:
                    note: {type: string, nullable: true, example: Broken}
                    id: {type: string, readOnly: true}
  /categories/{id}:
    put:
      parameters: [{$ref: "#/components/parameters/id"}]
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded: {schema: {$ref: "#/components/schemas/Category"}}
  /photos:
    post:
      requestBody: {content: {image/png: {}}}
    delete:
      parameters: [{$ref: "other.yaml#/id"}]
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Api-Key}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
  schemas:
    Money:
      type: object
      required: [amount]
      properties:
        amount: {type: number, minimum: 0, exclusiveMinimum: true}
    Category:
      type: object
      properties:
        id: {type: string}
        parent: {$ref: "#/components/schemas/Category"}
