package cli

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

func backupCommand() *cobra.Command {
	var r remote
	command := r.command("backup DIR", "Copy a running server's data to a new directory", cobra.ExactArgs(1),
		func(ctx context.Context, server *client.Client, args []string) error {
			dir := filepath.Clean(args[0])
			if err := backUp(ctx, server, dir); err != nil {
				return err
			}
			fmt.Printf("The backup is in %s. To restore it, start a server with a copy of that as --data.\n", oneLine(dir))
			return nil
		})
	command.ValidArgsFunction = nil
	return command
}

// backUp gives the directory its name last, so that a backup which is cut short cannot pass for a whole one.
func backUp(ctx context.Context, server *client.Client, dir string) (err error) {
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return usageError("%s is there already, and is not an empty directory; name a new one", dir)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), filepath.Base(dir)+".partial-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(partial)) }()
	archive, download := io.Pipe()
	defer func() { _ = archive.Close() }()
	go func() { download.CloseWithError(server.Backup(ctx, download)) }()
	if err := extract(archive, partial); err != nil {
		return err
	}
	if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(partial, dir); err != nil {
		return err
	}
	return syncFile(os.Open(filepath.Dir(dir)))
}

// extract returns once the files are on the disk.
func extract(archive io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = extractFile(root, header.Name, files)
		}
		if err != nil {
			return err
		}
	}
	return fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return syncFile(root.Open(name))
	})
}

func extractFile(root *os.Root, name string, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func syncFile(file *os.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
