package turnbook

import "github.com/aws/aws-cdk-go/awscdk/v2/awsdynamodb"

// docs/scaling.md has the arithmetic behind this file.
const (
	// usualPeak is the turns a second that a new table takes as it is.
	usualPeak = 100
	maxPeak   = 2000

	newTableReads, newTableWrites = 12_000, 4_000
)

// warmFor takes the capacity units that one turn needs.
func (b *builder) warmFor(reads, writes int) *awsdynamodb.WarmThroughput {
	if b.PeakTurnsPerSecond <= usualPeak {
		return nil
	}
	return &awsdynamodb.WarmThroughput{
		ReadUnitsPerSecond:  new(float64(max(newTableReads, reads*b.PeakTurnsPerSecond))),
		WriteUnitsPerSecond: new(float64(max(newTableWrites, writes*b.PeakTurnsPerSecond))),
	}
}

// reconcileMemoryMB buys processor time, to total each minute's bill within half of the next.
func (b *builder) reconcileMemoryMB() float64 { return float64(max(512, 3*b.PeakTurnsPerSecond)) }
