package usage

// Tokens are token counts. A count that is not known is nil.
type Tokens struct {
	Input      *int64 `json:"input_tokens" doc:"Excludes both cache figures."`
	Output     *int64 `json:"output_tokens"`
	CacheRead  *int64 `json:"cache_read_tokens"`
	CacheWrite *int64 `json:"cache_write_tokens"`
	Reasoning  *int64 `json:"reasoning_tokens" doc:"Part of output_tokens."`
}

func (t *Tokens) counts() [5]**int64 {
	return [5]**int64{&t.Input, &t.Output, &t.CacheRead, &t.CacheWrite, &t.Reasoning}
}

// Plus adds counts. One that neither side knows stays unknown.
func (t Tokens) Plus(change Tokens) Tokens {
	for i, added := range change.counts() {
		if count := t.counts()[i]; *added != nil {
			*count = new(OrZero(*count) + **added)
		}
	}
	return t
}

// Since returns what to add to earlier to reach t, and whether that changes anything.
func (t Tokens) Since(earlier Tokens) (change Tokens, differs bool) {
	for i, count := range t.counts() {
		if before := *earlier.counts()[i]; *count != nil {
			*change.counts()[i] = new(**count - OrZero(before))
			differs = differs || before == nil || *before != **count
		}
	}
	return change, differs
}

// AllInput is the input with both cache figures added, which is how some APIs count it.
func (t Tokens) AllInput() int64 { return OrZero(t.Input) + OrZero(t.CacheRead) + OrZero(t.CacheWrite) }

// WithoutCached converts figures whose input includes both cache figures.
func (t Tokens) WithoutCached() Tokens {
	// A count that is missing or negative stays so, for Reading.Checked to find.
	if t.Input != nil && *t.Input >= 0 {
		t.Input = new(max(0, *t.Input-max(0, OrZero(t.CacheRead))-max(0, OrZero(t.CacheWrite))))
	}
	return t
}

// OrZero is a count, or 0 if that is not known.
func OrZero(count *int64) int64 {
	if count == nil {
		return 0
	}
	return *count
}
