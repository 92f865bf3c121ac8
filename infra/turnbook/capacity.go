package turnbook

import "github.com/aws/aws-cdk-go/awscdk/v2/awsdynamodb"

// docs/scaling.md has the arithmetic behind this file.
const (
	// usualPeak is the turns a second that a new table handles without warming.
	usualPeak = 100
	maxPeak   = 2000

	newTableReads, newTableWrites = 12_000, 4_000
	// newAccountMemoryMB is the most that a function can have until AWS raises the account's quota.
	newAccountMemoryMB = 3008
)

// warmFor returns the warm throughput for the peak rate, given the capacity units that one turn needs.
func (b *builder) warmFor(reads, writes int) *awsdynamodb.WarmThroughput {
	if b.PeakTurnsPerSecond <= usualPeak {
		return nil
	}
	return &awsdynamodb.WarmThroughput{
		ReadUnitsPerSecond:  new(float64(max(newTableReads, reads*b.PeakTurnsPerSecond))),
		WriteUnitsPerSecond: new(float64(max(newTableWrites, writes*b.PeakTurnsPerSecond))),
	}
}

// reconcileMemoryMB grows with the peak rate, because Lambda gives more processor time with more memory. The reconciler
// must roll up a minute's usage in half a minute.
func (b *builder) reconcileMemoryMB() int {
	return min(max(512, 3*b.PeakTurnsPerSecond), newAccountMemoryMB)
}
