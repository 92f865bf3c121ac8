//go:build !linux

package sqlite

import "os"

// On macOS, Go's Sync is F_FULLFSYNC, which also empties the drive's own cache.
func syncData(file *os.File) error { return file.Sync() }
