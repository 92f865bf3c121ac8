// Package files keeps blobs in a directory.
package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/blob"
)

// Dir is the directory that holds the blobs.
type Dir string

// partialPrefix starts the name of a blob that is still being written.
const partialPrefix = ".partial-"

// DropPartial deletes the blobs that a killed process had not finished. Nothing may be writing meanwhile.
func (d Dir) DropPartial() error {
	return d.walk(func(key string, isPartial bool) error {
		if !isPartial {
			return nil
		}
		return os.Remove(filepath.Join(string(d), key))
	})
}

// Keys lists the blobs that are whole.
func (d Dir) Keys() (keys []string, _ error) {
	err := d.walk(func(key string, isPartial bool) error {
		if !isPartial {
			keys = append(keys, key)
		}
		return nil
	})
	return keys, err
}

func (d Dir) walk(visit func(key string, isPartial bool) error) error {
	return fs.WalkDir(os.DirFS(string(d)), ".", func(key string, entry fs.DirEntry, err error) error {
		switch {
		// The directory does not exist until it has had a blob.
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || entry.IsDir():
			return err
		}
		return visit(key, strings.HasPrefix(entry.Name(), partialPrefix))
	})
}

// Put writes a blob so that a crash leaves it whole or absent.
func (d Dir) Put(_ context.Context, key string, data []byte) error {
	path := filepath.Join(string(d), key)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	partial, err := os.CreateTemp(filepath.Dir(path), partialPrefix)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(partial.Name()) }()
	_, err = partial.Write(data)
	if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial.Name(), path); err != nil {
		return err
	}
	// A new name is durable only once its directory is, and any directory on the way may be new too.
	for top := filepath.Dir(filepath.Clean(string(d))); path != top; {
		path = filepath.Dir(path)
		if err := syncDir(path); err != nil {
			return err
		}
	}
	return nil
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Get reads a blob.
func (d Dir) Get(_ context.Context, key string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(string(d), key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, blob.ErrNotFound
	}
	return data, err
}

// Delete removes a blob.
func (d Dir) Delete(_ context.Context, key string) error {
	if err := os.Remove(filepath.Join(string(d), key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// DeleteFolder removes a folder's blobs.
func (d Dir) DeleteFolder(_ context.Context, folder string) error {
	if err := os.RemoveAll(filepath.Join(string(d), folder)); err != nil {
		return err
	}
	// Otherwise a power cut could bring the folder back. The directory does not exist until it has had a blob.
	if err := syncDir(filepath.Dir(filepath.Join(string(d), folder))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
