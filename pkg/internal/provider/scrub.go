package provider

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const (
	maxMessageBytes = 1 << 10
	// Vendors show this much of either end of a key, or more.
	minEndBytes = 4
	// A piece from the middle of a key must be this long, or ordinary words would match it.
	minPieceBytes = 8
)

var (
	keyLike      = regexp.MustCompile(`\b(sk-|gsk_|xai-|AIza|ABSK|bedrock-api-key-)[\w*.+/=-]+`)
	word         = regexp.MustCompile(`[\w-]{4,}`)
	ordinaryWord = regexp.MustCompile(`^[A-Za-z][a-z]{0,14}$`)
)

// Scrub removes the account's secrets, parts of them, and anything that looks like a key from a provider's text. It
// also shortens the text, so that it can be stored.
func (a Account) Scrub(text string) string {
	secrets := slices.Clone(a.Secrets)
	if a.Key != "" {
		secrets = append(secrets, a.Key)
		text = strings.ReplaceAll(text, a.Key, secret.Redacted)
	}
	for _, whole := range slices.Clone(secrets) {
		secrets = append(secrets, base64.RawStdEncoding.EncodeToString([]byte(whole)))
	}
	text = keyLike.ReplaceAllString(secret.Scrub(text, secrets), secret.Redacted)
	// A secret that this cut goes through leaves its start, which is then removed as a part.
	text = word.ReplaceAllStringFunc(plainjson.Cut(text, maxMessageBytes), func(found string) string {
		if slices.ContainsFunc(secrets, func(whole string) bool { return isPartOf(whole, found) }) {
			return secret.Redacted
		}
		return found
	})
	return text
}

func isPartOf(whole, found string) bool {
	// A header's value may start with its scheme, such as Bearer, which is no secret.
	key := strings.ToLower(whole[strings.LastIndex(whole, " ")+1:])
	isOrdinary := ordinaryWord.MatchString(found)
	found = strings.ToLower(strings.Trim(found, "-_"))
	switch {
	case len(found) < minEndBytes:
		return false
	case strings.HasPrefix(key, found), strings.HasSuffix(key, found):
		return true
	case isOrdinary:
		return false
	case len(key) >= minPieceBytes && strings.HasSuffix(found, key[len(key)-minEndBytes:]):
		// A masked key, such as xxxx1234.
		return true
	}
	for start := 0; start+minPieceBytes <= len(found); start++ {
		if strings.Contains(key, found[start:start+minPieceBytes]) {
			return true
		}
	}
	return false
}
