// Package localstack tests the deployed shape against AWS emulators, under the aws build tag.
//
// TestTheStackOnLocalStack has LocalStack deploy the template, and run the functions by itself.
//
// TestTheCompiledFunctions needs control of every delivery. So it has moto create only the table, the bucket and the
// queues, runs each function under AWS's Runtime Interface Emulator, and does what AWS would do around them: it polls
// the queues, fires the schedule, plays API Gateway, and holds each AWS call to the function's role.
package localstack
