// Package localstack tests the deployed shape against an AWS emulator, under the aws build tag.
//
// It synthesizes the stack and has the emulator create the template's table, bucket, queues and secret. It runs each
// function's asset under AWS's Runtime Interface Emulator, with the template's environment, and does what AWS would do
// around them: it polls the queues, fires the schedule, plays API Gateway, and holds each AWS call to the function's
// role.
package localstack
