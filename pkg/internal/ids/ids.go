// Package ids checks the ids that callers give, and makes the hashes that ids and keys are built from.
// Those hashes are stored, so their bytes never change.
package ids

import (
	"crypto/sha256"
	"encoding/base32"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// DefaultTenant is the tenant of a request that names none.
const DefaultTenant = "default"

var idPattern = regexp.MustCompile(`^[A-Za-z0-9._:@-]{1,128}$`)

// Check refuses an id that could not stand in a key, a header or a URL path.
func Check(field, id string) error {
	if !idPattern.MatchString(id) || id == "." || id == ".." {
		return apierr.Invalid(field, `use 1 to 128 letters, digits or ._:@- (but not "." or "..")`)
	}
	return nil
}

const maxUserBytes = 256

// CheckUser refuses a bad id of an end user. It is optional, and may be whatever an identity provider gives.
func CheckUser(user string) error {
	isHidden := func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }
	if len(user) > maxUserBytes || strings.ContainsFunc(user, isHidden) || strings.TrimSpace(user) != user {
		return apierr.Invalid("user", "use up to %d bytes of printable UTF-8, with no space at either end", maxUserBytes)
	}
	return nil
}

var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// Digest is a 120-bit hash of its parts, in id characters.
func Digest(parts ...string) string {
	// Most inputs fit this capacity, and so stay on the stack.
	text := make([]byte, 0, 256)
	for _, part := range parts {
		text = strconv.AppendInt(text, int64(len(part)), 10)
		text = append(text, ':')
		text = append(text, part...)
	}
	sum := sha256.Sum256(text)
	return idEncoding.EncodeToString(sum[:15])
}

// HashJSON is the Digest of a value's JSON.
func HashJSON(value any) (string, error) {
	encoded, err := plainjson.Marshal(value)
	return Digest(string(encoded)), err
}
