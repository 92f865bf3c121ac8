package redact

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

func filterOf(t *testing.T, patterns ...string) Filter {
	list, _ := json.Marshal(patterns)
	parsed, err := config.Parse("test.yaml", []byte(`
providers: {main: {kind: openai-chat, api_key: "env:KEY"}}
agents: {support: {provider: main, model: m}}
redact: {apply_to: [output], patterns: `+string(list)+`}`))
	require.NoError(t, err)
	return Filter{Redaction: parsed.Redact}
}

func TestAStreamGivesOutOnlyTheStartOfWhatTheWholeTextGives(t *testing.T) {
	patterns := []string{
		`\b\d{3}\b`, `(?:\d ?){2,4}`, `^a`, `a$`, `(?m)^b+$`, `(?i)AB|é`, `\S+@\S+`, `(?s)a.*b`, `a.b`, `\b`, `1\B`, `d\]1`,
	}
	alphabet := []string{"a", "b", "1", "2", " ", "\n", "@", "é", "."}
	dice := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		chosen := []string{patterns[dice.IntN(len(patterns))], patterns[dice.IntN(len(patterns))]}
		filter := filterOf(t, chosen...)
		for range 50 {
			stream := filter.NewStream()
			var written, given string
			for range dice.IntN(12) {
				piece := ""
				for range dice.IntN(4) {
					piece += alphabet[dice.IntN(len(alphabet))]
				}
				written += piece
				given += stream.Write(piece)
			}
			whole := filter.replaceAll(written)
			require.Equal(t, whole, given+stream.Rest(whole), "%q on %q", chosen, written)
		}
	}
}

func TestAStreamHoldsBackOnlyWhatMayBecomeAMatch(t *testing.T) {
	stream := filterOf(t, `\b(?:\d ?){12,18}\d\b`).NewStream()
	var given []string
	for _, piece := range []string{"Card ", "4242 4242 ", "4242 4242", ". Order 7", "7 is", " paid"} {
		given = append(given, stream.Write(piece))
	}
	assert.Equal(t, "Card |||[redacted]. Order |77 is| paid", strings.Join(given, "|"))
}

func TestTheManualsPatternTakesACardHoweverItIsSpaced(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/redaction.md")
	require.NoError(t, err)
	example := strings.TrimPrefix(strings.Split(string(page), "```")[1], "yaml")
	parsed, err := config.Parse("private.yaml", []byte(example))
	require.NoError(t, err)
	filter := Filter{Redaction: parsed.Redact}
	for _, gap := range []string{"", " ", "  ", "-", " - ", "\u00a0", "\u2013"} {
		card := strings.Join([]string{"4111", "1111", "1111", "1111"}, gap)
		assert.Equal(t, "Use [card].", filter.replaceAll("Use "+card+"."))
		assert.NotContains(t, filter.replaceAll("Order 1042 "+card+" 123"), "1111")
	}
}
