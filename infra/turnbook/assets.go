package turnbook

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/turnbook/turnbook/internal/stackspec"
)

const configName = "turnbook.yaml"

// stageFunctions lays out each function's asset: its binary and the config.
func stageFunctions(props Props, needs stackspec.Needs) (string, error) {
	staging, err := os.MkdirTemp("", "turnbook-functions-")
	if err != nil {
		return "", err
	}
	names := []string{"intake", "stream", "tool", "notify", "reconcile"}
	if needs.Children {
		names = append(names, "child")
	}
	for _, name := range names {
		dir := filepath.Join(staging, name)
		err := errors.Join(os.Mkdir(dir, 0o755), //nolint:gosec // Lambda runs the function as another user.
			copyFile(filepath.Join(props.FunctionsDir, name), filepath.Join(dir, "bootstrap"), 0o755),
			copyFile(props.ConfigFile, filepath.Join(dir, configName), 0o644))
		if err != nil {
			return "", errors.Join(
				fmt.Errorf("package the %s function: %w; make functions builds it", name, err),
				os.RemoveAll(staging),
			)
		}
	}
	for name, folder := range map[string]string{"child": props.ChildFiles, "tool": props.ToolFiles} {
		if folder == "" || !slices.Contains(names, name) {
			continue
		}
		if err := copyFolder(folder, filepath.Join(staging, name)); err != nil {
			return "", errors.Join(fmt.Errorf("package the %s function's files: %w", name, err), os.RemoveAll(staging))
		}
	}
	return staging, nil
}

// copyFolder leaves everything readable by others, whatever the umask is.
func copyFolder(from, to string) error {
	if err := os.CopyFS(to, os.DirFS(from)); err != nil {
		return err
	}
	return filepath.Walk(to, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.Mode()&fs.ModeSymlink != 0 {
			return err
		}
		if info.Mode()&0o100 != 0 {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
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
