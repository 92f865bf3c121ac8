package sqlite

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
)

// When SQLite repacks a page, old copies of its rows can stay in the page's unused space. secure_delete does not know
// of them, so they would outlive a purge. This file clears that space. The layouts are those of
// https://sqlite.org/fileformat2.html.

const (
	logHeaderBytes   = 32
	frameHeaderBytes = 24
	leafHeaderBytes  = 8
	// tableLeaf is the first byte of a page that holds rows.
	tableLeaf = 0x0d
	// Some other pages start with a page number, so past this count their first byte could be tableLeaf too.
	maxPages = tableLeaf<<24 - 1
)

// unusedSpace is the part of a page of rows between its list of rows and the rows themselves. Other pages have none.
func unusedSpace(page []byte) []byte {
	if page[0] != tableLeaf {
		return nil
	}
	start := leafHeaderBytes + 2*int(binary.BigEndian.Uint16(page[3:]))
	end := int(binary.BigEndian.Uint16(page[5:]))
	if start > end || end > len(page) {
		return nil
	}
	return page[start:end]
}

func hasLeftovers(page []byte) bool {
	unused := unusedSpace(page)
	return bytes.Count(unused, []byte{0}) < len(unused)
}

// loggedPagesWithLeftovers reads the log, which has every page that was written since the last checkpoint.
func (s *Store) loggedPagesWithLeftovers() ([]uint32, error) {
	file, err := os.Open(s.logPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	log := bufio.NewReaderSize(file, 256<<10)
	header := make([]byte, logHeaderBytes)
	_, err = io.ReadFull(log, header)
	pageBytes := min(binary.BigEndian.Uint32(header[8:]), 1<<16)
	salt := header[16:24]
	frame := make([]byte, frameHeaderBytes+max(pageBytes, leafHeaderBytes))
	var numbers []uint32
	for err == nil {
		_, err = io.ReadFull(log, frame)
		// Frames with another salt are left from before the last checkpoint.
		if err != nil || !bytes.Equal(frame[8:16], salt) {
			break
		}
		if hasLeftovers(frame[frameHeaderBytes:]) {
			numbers = append(numbers, binary.BigEndian.Uint32(frame))
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	slices.Sort(numbers)
	return slices.Compact(numbers), err
}

// scrubLoggedPages writes through SQLite, in a transaction, so a crash cannot leave half a page. It needs s.mu held.
func (s *Store) scrubLoggedPages() error {
	numbers, err := s.loggedPagesWithLeftovers()
	if err != nil || len(numbers) == 0 {
		return err
	}
	return s.inTransaction(func() error {
		for _, number := range numbers {
			if err := s.scrubPage(number); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Store) scrubPage(number uint32) error {
	// The page may have changed, or been cut off the file, since that frame was written.
	pages, err := scan(
		s,
		func(page *[]byte) []any { return []any{page} },
		"SELECT data FROM sqlite_dbpage WHERE pgno = ?",
		number,
	)
	if err != nil || len(pages) == 0 || !hasLeftovers(pages[0]) {
		return err
	}
	clear(unusedSpace(pages[0]))
	return s.exec("UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?", pages[0], number)
}
