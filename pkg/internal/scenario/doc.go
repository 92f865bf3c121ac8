// Package scenario tests behaviour end to end: the real API, workers, driver and store, against the simulator, under
// testing/synctest's clock. The default timings therefore apply, and a day's wait takes no time.
//
// The suite runs on SQLite, and with the aws build tag on DynamoDB and S3.
package scenario
