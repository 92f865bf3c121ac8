# A CloudFormation template in which an EventBridge schedule sends a turn each night.
# If the stack has a KMS key, also allow the role kms:GenerateDataKey and kms:Decrypt on it.
AWSTemplateFormatVersion: "2010-09-09"
Description: Sends Turnbook a turn each night
Parameters:
  IntakeQueueUrl: {Type: String, Description: The Turnbook stack's output of this name}
Resources:
  Schedule:
    Type: AWS::Scheduler::Schedule
    Properties:
      ScheduleExpression: cron(0 2 * * ? *)
      FlexibleTimeWindow: {Mode: "OFF"}
      Target:
        # Unlike the SQS target, the universal one can set a de-duplication id.
        Arn: {"Fn::Sub": "arn:${AWS::Partition}:scheduler:::aws-sdk:sqs:sendMessage"}
        RoleArn: {"Fn::GetAtt": [Role, Arn]}
        # Each night has a session of its own. The scheduled time is also the key, so a retry starts no second turn.
        Input:
          Fn::Sub: |
            {
              "QueueUrl": "${IntakeQueueUrl}",
              "MessageGroupId": "nightly",
              "MessageDeduplicationId": "<aws.scheduler.execution-id>",
              "MessageBody": "{\"session_id\": \"nightly-<aws.scheduler.scheduled-time>\", \"idempotency_key\": \"<aws.scheduler.scheduled-time>\", \"agent\": \"support\", \"priority\": \"batch\", \"input\": \"Say which orders are late\"}"
            }
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: scheduler.amazonaws.com}
            Action: sts:AssumeRole
            Condition: {StringEquals: {"aws:SourceAccount": {Ref: "AWS::AccountId"}}}
      Policies:
        - PolicyName: send
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  Fn::Sub:
                    - arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${Name}
                    - Name: {"Fn::Select": [4, {"Fn::Split": ["/", {Ref: IntakeQueueUrl}]}]}
