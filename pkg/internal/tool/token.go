package tool

import (
	"crypto/rand"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

const tokenPrefix = "tbc_"

// NewCallbackToken makes the credential for one async call's result. It names its tenant, so that it needs no other header.
func NewCallbackToken(tenant string) (token, hash string) {
	token = tokenPrefix + strings.ToLower(rand.Text()) + "." + tenant
	return token, ids.Digest(token)
}

// ReadCallbackToken returns what a token claims. The tenant is empty for any other credential.
func ReadCallbackToken(token string) (tenant, hash string) {
	if strings.HasPrefix(token, tokenPrefix) {
		_, tenant, _ = strings.Cut(token, ".")
	}
	return tenant, ids.Digest(token)
}
