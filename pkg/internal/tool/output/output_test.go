package output

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

func FuzzBody(f *testing.F) {
	f.Add(
		"application/json",
		[]byte(
			`[{"type": "text", "text": "é"}, `+
				`{"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}, {"type": "x"}]`,
		),
		uint16(3),
	)
	f.Add("text/plain; charset=utf-16", []byte("\xff\xfeh\x00\xe9\x00"), uint16(2))
	f.Add("application/pdf", []byte("%PDF\xff"), uint16(99))
	f.Fuzz(func(t *testing.T, contentType string, body []byte, limit uint16) {
		pieces := Body(contentType, body)
		cut := Cut(pieces, int(limit))
		require.LessOrEqual(t, Size(cut...), int(limit))
		for _, result := range []event.Result{Join(event.OutcomeOK, pieces...), Join(event.OutcomeOK, cut...)} {
			require.True(t, utf8.ValidString(result.Output))
			stored, err := json.Marshal(result)
			require.NoError(t, err)
			again, err := json.Marshal(Join(result.Outcome, Split(result)...))
			require.NoError(t, err)
			require.JSONEq(t, string(stored), string(again))
		}
	})
}
