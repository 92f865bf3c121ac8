package tool

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// A tool may hold its token for a year, and the ledger has only the hash.
func TestTheHashOfACallbackTokenIsAsReleased(t *testing.T) {
	tenant, hash := ReadCallbackToken("tbc_abc.acme")
	assert.Equal(t, "acme", tenant)
	assert.Equal(t, "gt7zynnsv278zby0r9vsc222", hash)
}
