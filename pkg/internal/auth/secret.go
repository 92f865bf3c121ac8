package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// A secret's prefix says what it is for.
const (
	KeyPrefix   = "tbk_"
	TokenPrefix = "tbs_"
)

// NewKey makes the secret of a key.
func NewKey() string { return NewSecret(KeyPrefix) }

// NewSecret makes the secret of a key or a token.
func NewSecret(prefix string) string { return prefix + strings.ToLower(rand.Text()) }

// CredentialID derives a credential's id from its secret. It is a hash, so the id does not reveal the secret.
func CredentialID(secret string) string {
	if strings.HasPrefix(secret, TokenPrefix) {
		return "tok_" + ids.Digest(secret)
	}
	return "key_" + ids.Digest(secret)
}

// KeyHash is what is kept of a key.
type KeyHash [sha256.Size]byte

// HashKey hashes a key.
func HashKey(key string) KeyHash { return sha256.Sum256([]byte(key)) }
