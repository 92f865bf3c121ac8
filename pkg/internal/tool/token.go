package tool

import (
	"crypto/rand"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

const tokenPrefix = "tbc_"

// NewCallbackToken makes the credential that an async tool uses to post one call's result. The token includes the
// tenant, so the request needs no other header.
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
