package provider

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEventsPassWithAnyLineEnding(t *testing.T) {
	const stream = "data: a\r\n\r\ndata: b\r\rdata: c\ndata: d\n\ndata: e"
	passed, err := io.ReadAll(WholeEvents(iotest.OneByteReader(strings.NewReader(stream))))
	require.NoError(t, err)
	assert.Equal(t, "data: a\n\ndata: b\n\ndata: c\ndata: d\n\ndata: e", string(passed))
}

func TestEventsThatHoldNothingAreLimitedToo(t *testing.T) {
	_, err := io.Copy(io.Discard, WholeEvents(strings.NewReader(strings.Repeat(":\n\n", maxEvents))))
	require.NoError(t, err)
	_, err = io.Copy(io.Discard, WholeEvents(strings.NewReader(strings.Repeat(":\n\n", maxEvents+1))))
	assert.ErrorIs(t, err, ErrAnswerTooLarge)
}
