services:
  localstack:
    # The last release that needs no account. A newer LOCALSTACK_IMAGE also needs LOCALSTACK_AUTH_TOKEN.
    image: ${LOCALSTACK_IMAGE:-localstack/localstack:4.14.0}
    ports:
      - 127.0.0.1:4566:4566
    environment:
      LOCALSTACK_AUTH_TOKEN: ${LOCALSTACK_AUTH_TOKEN:-}
      SERVICES: cloudformation,dynamodb,s3,secretsmanager,sqs
      DISABLE_EVENTS: "1"
