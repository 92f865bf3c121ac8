package child

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
)

// maxArchiveBytes bounds what is kept of a scratch directory between workers, before compression.
const maxArchiveBytes = 64 << 20

// ErrTooLarge means that a directory holds more than maxArchiveBytes.
var ErrTooLarge = errors.New("the agent's files are over the limit of 64 MiB")

// caches are the folders that Pack leaves out, since an agent can rebuild them.
var caches = []string{".cache", ".npm", "node_modules"}

// Pack archives the plain files, links and folders below some of a directory's folders. It follows no link.
func (d Dir) Pack(folders ...string) ([]byte, error) {
	root, err := os.OpenRoot(d.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	var packed bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	archive := tar.NewWriter(zipped)
	room := int64(maxArchiveBytes)
	visit := func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains(caches, entry.Name()) {
			return fs.SkipDir
		}
		if err == nil && (entry.IsDir() || entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink) {
			err = add(archive, root, path, entry, &room)
		}
		// The child may still be running, and remove a file meanwhile.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	for _, folder := range folders {
		if err := fs.WalkDir(root.FS(), folder, visit); err != nil {
			return nil, err
		}
	}
	err = errors.Join(archive.Close(), zipped.Close())
	return packed.Bytes(), err
}

// add writes one entry to the archive, and subtracts its size from room.
func add(archive *tar.Writer, root *os.Root, path string, entry fs.DirEntry, room *int64) error {
	const headerBytes = 512
	info, err := entry.Info()
	if err != nil {
		return err
	}
	*room -= headerBytes + info.Size()
	if *room < 0 {
		return ErrTooLarge
	}
	if entry.IsDir() {
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: path})
	}
	if entry.Type() == fs.ModeSymlink {
		target, err := root.Readlink(path)
		if err != nil {
			return err
		}
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: path, Linkname: target})
	}
	content, err := root.ReadFile(path)
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: path, Mode: int64(info.Mode().Perm()), Size: int64(len(content))})
	}
	if err == nil {
		_, err = archive.Write(content)
	}
	return err
}

// Unpack undoes Pack.
func (d Dir) Unpack(packed []byte) error {
	root, err := os.OpenRoot(d.Path)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	zipped, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var content []byte
		if err == nil {
			content, err = io.ReadAll(archive)
		}
		switch {
		case err != nil:
		case header.Typeflag == tar.TypeDir:
			err = root.MkdirAll(header.Name, 0o700)
		case header.Typeflag == tar.TypeSymlink:
			err = root.Symlink(header.Linkname, header.Name)
		default:
			err = root.WriteFile(header.Name, content, header.FileInfo().Mode().Perm())
		}
		if err != nil {
			return err
		}
	}
}
