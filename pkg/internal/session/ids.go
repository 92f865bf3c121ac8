package session

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// DefaultTenant is the tenant of a request that names none.
const DefaultTenant = "default"

var idPattern = regexp.MustCompile(`^[A-Za-z0-9._:@-]{1,128}$`)

// CheckID refuses an id that could not stand in a key, a header or a URL path.
func CheckID(field, id string) error {
	if !idPattern.MatchString(id) || id == "." || id == ".." {
		return Invalid(field, `use 1 to 128 letters, digits or ._:@- (but not "." or "..")`)
	}
	return nil
}

var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// Digest is a 120-bit hash of its parts, in id characters.
func Digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return idEncoding.EncodeToString(hash.Sum(nil)[:15])
}

// ContentHash is the Digest of a value's JSON.
func ContentHash(value any) (string, error) {
	encoded, err := plainjson.Marshal(value)
	return Digest(string(encoded)), err
}

// NewOwner returns a nonce for a claim.
func NewOwner() string { return rand.Text()[:12] }

// TurnID derives a turn's id from its idempotency key, so that a repeated request finds the turn it made.
func TurnID(ref Ref, idempotencyKey string) string {
	return "turn_" + Digest(ref.Tenant, ref.ID, idempotencyKey)
}

// callID embeds the sequence number of the call's request, so that a finished call is found without an index.
func callID(turnID string, seq int64) string {
	number := strconv.FormatInt(seq, 10)
	return "call_" + number + "_" + Digest(turnID, number)[:16]
}

// CallSeq returns where in the ledger a call with this id would have been requested, or 0.
func CallSeq(callID string) int64 {
	number, _, _ := strings.Cut(strings.TrimPrefix(callID, "call_"), "_")
	seq, err := strconv.ParseInt(number, 10, 64)
	if err != nil || seq < 0 {
		return 0
	}
	return seq
}
