package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func TestAPreviewThatRunsAheadOfANoteIsNotPrintedAgain(t *testing.T) {
	for preview, want := range map[string]string{"All done.": "All done.\n", "All ": "All \ndone.\n", "Lost": "Lost\nAll done.\n"} {
		var text strings.Builder
		v := newView(&text, io.Discard)
		v.delta(ledger.Delta{MessageID: "m", Text: preview})
		v.event(session.ToolFinished{})
		v.event(session.Message{MessageID: "m", Text: "All done."})
		assert.Equal(t, want, text.String())
	}
}
