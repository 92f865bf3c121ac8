# Stock LocalStack, for make localstack-docker. It has never been run: only its syntax and its list of services are checked.
services:
  localstack:
    # The last release that needs no account. A newer LOCALSTACK_IMAGE also needs LOCALSTACK_AUTH_TOKEN.
    image: ${LOCALSTACK_IMAGE:-localstack/localstack:4.14.0}
    ports:
      - 127.0.0.1:4566:4566
    environment:
      LOCALSTACK_AUTH_TOKEN: ${LOCALSTACK_AUTH_TOKEN:-}
      SERVICES: apigateway,cloudformation,cloudwatch,dynamodb,events,iam,lambda,logs,s3,secretsmanager,sqs,sts
      SQS_ENDPOINT_STRATEGY: path
      DISABLE_EVENTS: "1"
