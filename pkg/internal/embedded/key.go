package embedded

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/auth"
)

// KeyFile is where a data directory keeps the hash of its operator key.
func KeyFile(dataDir string) string { return filepath.Join(dataDir, keyFile) }

// OperatorKey returns the hash of a data directory's key. On the first call it makes one, and returns that too.
func OperatorKey(dataDir string) (hash auth.KeyHash, made string, _ error) {
	stored, err := os.ReadFile(KeyFile(dataDir))
	if errors.Is(err, fs.ErrNotExist) {
		made = auth.NewKey()
		hash = auth.HashKey(made)
		return hash, made, os.WriteFile(KeyFile(dataDir), fmt.Appendf(nil, "%x\n", hash), 0o600)
	}
	if err != nil {
		return hash, "", err
	}
	decoded, err := hex.DecodeString(strings.TrimSpace(string(stored)))
	if err != nil || len(decoded) != len(hash) {
		return hash, "", fmt.Errorf("%s is damaged; delete it to get a new operator key", KeyFile(dataDir))
	}
	return auth.KeyHash(decoded), "", nil
}
