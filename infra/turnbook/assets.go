package turnbook

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const configName = "turnbook.yaml"

// stageFunctions lays out each function's asset: its binary and the config.
func stageFunctions(props Props) (string, error) {
	staging, err := os.MkdirTemp("", "turnbook-functions-")
	if err != nil {
		return "", err
	}
	for _, name := range []string{"intake", "stream", "tool", "notify", "reconcile"} {
		dir := filepath.Join(staging, name)
		err := errors.Join(os.Mkdir(dir, 0o755), //nolint:gosec // Lambda runs the function as another user.
			copyFile(filepath.Join(props.FunctionsDir, name), filepath.Join(dir, "bootstrap"), 0o755),
			copyFile(props.ConfigFile, filepath.Join(dir, configName), 0o644))
		if err != nil {
			return "", errors.Join(fmt.Errorf("package the %s function: %w; make functions builds it", name, err), os.RemoveAll(staging))
		}
	}
	return staging, nil
}

// copyFile sets the mode whatever the umask is, since Lambda must be able to read the file.
func copyFile(from, to string, mode os.FileMode) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(to, content, mode), os.Chmod(to, mode))
}

func hashFile(path string) (string, error) {
	content, err := os.ReadFile(path)
	return fmt.Sprintf("%.16x", sha256.Sum256(content)), err
}
