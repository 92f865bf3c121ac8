package bill

// The tests drive the engine, which imports this package, so they cannot be inside it.

const (
	RowsPerShard    = rowsPerShard
	RowsPerCheck    = rowsPerCheck
	ReuseFor        = reuseFor
	ReusePartialFor = reusePartialFor
)

type Line = line

var (
	Lines      = lines
	MonthSpent = monthSpent
)
