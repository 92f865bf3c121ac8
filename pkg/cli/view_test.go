package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/preview"
)

func TestAPreviewThatRunsAheadOfANoteIsNotPrintedAgain(t *testing.T) {
	cases := map[string]string{"All done.": "All done.\n", "All ": "All \ndone.\n", "Lost": "Lost\nAll done.\n"}
	for previewed, want := range cases {
		var printed strings.Builder
		var text preview.Text
		v := newView(&printed, io.Discard)
		assert.True(t, text.Delta("m", 1, 0, previewed))
		assert.False(t, text.Delta("m", 1, 0, previewed), "a reconnect repeats it")
		assert.False(t, text.Delta("m", 2, len(previewed), "of another try"))
		v.update(client.Update{Text: previewed})
		v.update(client.Update{Event: client.Event{Type: "tool.finished"}})
		rest, anew := text.Whole("m", "All done.")
		v.update(client.Update{Event: client.Event{Type: "message"}, Text: rest, Anew: anew})
		assert.Equal(t, want, printed.String())
	}
}
