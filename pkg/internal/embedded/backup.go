package embedded

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/blob/files"
)

// What a data directory holds.
const (
	databaseFile = "turnbook.db"
	blobsDir     = "blobs"
	keyFile      = "operator-key.sha256"
)

var errBackingUp = apierr.New(apierr.Conflict, "backup_running", "a backup is being taken; try again once it has ended")

// keptBlobs deletes nothing during a backup, whose database may still refer to it.
type keptBlobs struct {
	files.Dir
	// A delete holds mu for reading, so none is under way once isKept has been set.
	mu     sync.RWMutex
	isKept bool
	// postponed is a set of keys.
	postponed sync.Map
}

func (b *keptBlobs) Delete(ctx context.Context, key string) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.isKept {
		b.postponed.Store(key, true)
		return nil
	}
	return b.Dir.Delete(ctx, key)
}

// DeleteFolder is not postponed, because a purge must not be said to have ended before it has. Purges try again.
func (b *keptBlobs) DeleteFolder(ctx context.Context, folder string) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.isKept {
		return errBackingUp
	}
	return b.Dir.DeleteFolder(ctx, folder)
}

// Put calls off the delete of a blob that is wanted again.
func (b *keptBlobs) Put(ctx context.Context, key string, data []byte) error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	b.postponed.Delete(key)
	return b.Dir.Put(ctx, key, data)
}

func (b *keptBlobs) keep() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isKept {
		return errBackingUp
	}
	b.isKept = true
	return nil
}

func (b *keptBlobs) release(ctx context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isKept = false
	for key := range b.postponed.Range {
		// A blob that stays goes with its session.
		_ = b.Dir.Delete(ctx, key.(string))
	}
	b.postponed.Clear()
}

// backup is the data directory as it was at one moment.
type backup struct {
	dataDir  string
	database *io.SectionReader
	blobs    []string
}

// startBackup returns a function that writes a tar archive of the data directory as it is now. That must be called,
// and only once.
func (s *Server) startBackup(ctx context.Context) (write func(context.Context, io.Writer) error, _ error) {
	if err := s.blobs.keep(); err != nil {
		return nil, err
	}
	database, releaseDatabase, err := s.store.Snapshot(ctx)
	if err != nil {
		s.blobs.release(ctx)
		return nil, err
	}
	// A blob is stored before the commit that refers to it, so this has all that the snapshot needs.
	blobs, listErr := s.blobs.Keys()
	return func(ctx context.Context, out io.Writer) error {
		defer s.blobs.release(ctx)
		defer releaseDatabase()
		if listErr != nil {
			return listErr
		}
		return backup{s.dataDir, database, blobs}.write(out)
	}, nil
}

func (b backup) write(out io.Writer) error {
	archive := tar.NewWriter(out)
	if err := addTo(archive, databaseFile, b.database.Size(), b.database); err != nil {
		return err
	}
	for _, key := range b.blobs {
		if err := b.addFile(archive, path.Join(blobsDir, key)); err != nil {
			return err
		}
	}
	// There is no such file if the operator key comes from the environment.
	if err := b.addFile(archive, keyFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return archive.Close()
}

func (b backup) addFile(archive *tar.Writer, name string) error {
	file, err := os.Open(filepath.Join(b.dataDir, name))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return addTo(archive, name, info.Size(), file)
}

func addTo(archive *tar.Writer, name string, size int64, content io.Reader) error {
	err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now()})
	if err == nil {
		_, err = io.Copy(archive, content)
	}
	return err
}
